package comm

import (
	"context"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/internal/collective"
)

// Split returns a communicator of the ranks that give the same color. They are numbered by
// key, and then by their rank in c. A negative color gives nil. It is collective; see
// [Comm.Barrier]. A rank can have 65,536 communicators open.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	return c.split(ctx, coll.Split, color, key)
}

// SplitHost is a [Comm.Split] into the ranks on each host, in their order in c.
func (c *Comm) SplitHost(ctx context.Context) (*Comm, error) {
	return c.split(ctx, coll.SplitHost, c.group.Host(), 0)
}

// Dup returns another communicator of the same ranks. Give one to each library, and to each
// goroutine that makes collective calls beside others. It is collective; see [Comm.Barrier].
func (c *Comm) Dup(ctx context.Context) (*Comm, error) {
	return c.split(ctx, coll.Dup, 0, 0)
}

// Shrink returns a communicator of c's living ranks, in their order. Every living rank must
// call it, and it works on a communicator that is broken.
//
// Once any rank has entered Shrink, c's messages and collective calls, pending or later, fail
// with [ErrBroken] on every rank, so that all can follow. Only the messages that had come whole
// can still be received. Shrinks match only each other, and one that has returned an error may be
// repeated.
//
// The result is the same on every rank. It leaves out any rank that a member had found
// gone. It may hold one that died meanwhile, and then it can be shrunk in its turn.
//
// A rank that was lost by a time-out may be running beyond a cut in the network. So Shrink
// succeeds only among more than half of the members that are not known to have ended, or exactly
// half with the lowest of them. The others get [ErrPeerGone].
func (c *Comm) Shrink(ctx context.Context) (*Comm, error) {
	if c.observer != nil {
		defer c.beginCollective("Shrink", 0).end()
	}
	return c.derived(c.group.Shrink(ctx))
}

func (c *Comm) split(ctx context.Context, kind coll.Kind, color, key int) (*Comm, error) {
	if c.observer != nil {
		defer c.beginCollective(kind.String(), 0).end()
	}
	return c.derived(c.group.Split(ctx, kind, color, key))
}

func (c *Comm) derived(g *collective.Communicator, err error) (*Comm, error) {
	if g == nil {
		return nil, err
	}
	return newComm(c.job, g), nil
}
