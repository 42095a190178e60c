package comm

import (
	"context"

	"github.com/gomca/gomca/framework/internal/collective"
)

// Start runs f in the background, on a private duplicate of c, and so makes any collective call or series of
// calls a non-blocking one. It does not wait for other ranks. All ranks must start theirs in the same order,
// and they run in that order, one at a time. They are independent of c's own calls. Test and Wait advance
// them, and give f's error. Until then the buffers that f uses are lent to it.
//
// If f fails, panics, or is cancelled before it begins, its Request has the cause, and the duplicate is
// revoked: unfinished and later Starts on c fail with [ErrBroken] on every rank, while c's own calls go on.
// [Comm.Shrink], [Comm.Revoke] and [Comm.Close] end c's Starts too. The result of Shrink can start new ones.
//
// F must not close its communicator, or use it after it has returned.
func (c *Comm) Start(ctx context.Context, f func(ctx context.Context, c *Comm) error) Request {
	return Request(c.group.Start(ctx, func(ctx context.Context, duplicate *collective.Communicator) error {
		if c.background == nil {
			c.background = newComm(c.job, duplicate)
		}
		if c.observer != nil {
			return c.observer.runStart(ctx, c.background, f)
		}
		return f(ctx, c.background)
	}))
}
