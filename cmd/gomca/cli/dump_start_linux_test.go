package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gomca/gomca/framework/comm"
)

// waitForStart is a task in which rank 0 waits for a Start, and the others for rank 0, until its input ends.
// The Start's function is busy until then, or else it waits for rank 1.
func waitForStart(ctx context.Context, c *comm.Comm, busy bool) error {
	if c.Rank() != 0 {
		_, err := c.Recv(ctx, 0, 0, nil)
		return err
	}
	input, ended := context.WithCancel(ctx)
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); ended() }()
	start := c.Start(ctx, func(_ context.Context, c *comm.Comm) error {
		if !busy {
			_, _ = c.Irecv(input, 1, 0, nil).Wait()
		}
		<-input.Done()
		return nil
	})
	_, _, err := comm.WaitAny(ctx, []comm.Request{start})
	return errors.Join(err, c.Send(ctx, 1, 0, nil), c.Send(ctx, 2, 0, nil))
}

func TestDumpNamesADeadlockThroughAStart(t *testing.T) {
	t.Parallel()
	dump := dumpUntil(t, "stuck start", "deadlock: rank 0 waits for rank 1, which waits for rank 0")
	assert.Contains(t, dump, "rank 1, tag 0 in a Start of communicator 1")
}

func TestDumpCallsABusyStartNoDeadlock(t *testing.T) {
	t.Parallel()
	assert.NotContains(t, dumpUntil(t, "busy start", "in WaitAny", "rank 1 has waited", "rank 2 has waited"), "deadlock")
}
