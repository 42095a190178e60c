package commtest_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/commtest"
)

var t *testing.T // a test's argument

func ExampleRun() {
	commtest.Run(t, 4, func(ctx context.Context, c *comm.Comm) error {
		return c.Barrier(ctx)
	}, commtest.WithParam("transport", "self,sm"))
}

func ExampleSpawn() {
	commtest.Spawn(t, 2, func(ctx context.Context, c *comm.Comm) error {
		if c.Rank() == 1 {
			os.Exit(1)
		}
		if _, err := c.Recv(ctx, 1, 0, nil); !errors.Is(err, comm.ErrPeerGone) {
			return fmt.Errorf("rank 1's death went unnoticed: %w", err)
		}
		return nil
	}, commtest.ExpectDeath(1))
}
