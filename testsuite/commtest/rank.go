package commtest

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/gomca/gomca/framework/comm"
)

// errStopped is the outcome of a rank whose goroutine exited from within.
var errStopped = errors.New("stopped by t.Fatal, t.FailNow or runtime.Goexit")

// runRank lives the life of one rank. It reports a failure before it closes the
// Comm, so that the cause comes ahead of the failures of the rank's peers.
func (c *config) runRank(ctx context.Context, rank int, body func(context.Context, *comm.Comm) error, fail func(error)) {
	var cm *comm.Comm
	err := errStopped
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
		if err != nil {
			fail(err)
		}
		if cm == nil {
			return
		}
		// The body may have closed it already.
		if closeErr := cm.Close(); err == nil && closeErr != nil && !errors.Is(closeErr, comm.ErrClosed) {
			fail(fmt.Errorf("close: %w", closeErr))
		}
	}()
	cm, openErr := c.open(ctx, rank)
	if openErr != nil {
		err = openErr
		return
	}
	err = body(ctx, cm)
}
