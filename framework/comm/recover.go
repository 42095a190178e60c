package comm

import (
	"cmp"
	"context"
)

// Revoke breaks c on every member, and with it every communicator that derives from c by [Comm.Dup],
// [Comm.Split] or [Comm.Start], also where c or one in between has been closed. It does not reach the
// result of a [Comm.Shrink]. One rank calls it, and it never waits.
//
// Pending and later calls then fail with [ErrBroken], which has the first 400 bytes of the cause's text.
// A receive still takes a message that has come whole, and Shrink, Agree and Close still work. So a rank
// that finds a failure calls Revoke, to bring along the ranks that are waiting in any of those communicators.
func (c *Comm) Revoke(cause error) { c.group.Revoke(causeText(cause)) }

// Agree reports whether every living rank has passed true. All of them get the same answer, even if ranks
// die meanwhile; one that dies during the call may be counted. Deaths are no error, and it breaks nothing.
//
// Every living rank must call it, and it works on a communicator that is broken. Agrees match only each
// other. One that has returned an error may be repeated, and its first vote stands. It needs the same
// quorum as [Comm.Shrink].
func (c *Comm) Agree(ctx context.Context, ok bool) (bool, error) {
	if c.observer != nil {
		defer c.beginCollective("Agree", 0).end()
	}
	return c.group.Agree(ctx, ok)
}

func causeText(cause error) string {
	text := ""
	if cause != nil {
		text = cause.Error()
	}
	return cmp.Or(text, "no cause given")
}
