package comm

import (
	"context"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/internal/element"
)

// Barrier returns once every rank has called it.
//
// It is a collective call, as are the others that every rank of a communicator must make.
// The nth such call here meets the nth on each other rank, and they run one at a time. If a
// rank is gone or gives up, the call fails on every rank that still needs it and leaves that
// rank's output undefined. Every later collective call then fails with [ErrBroken], and
// [Comm.Shrink] gives a communicator that works.
func (c *Comm) Barrier(ctx context.Context) error {
	return c.run(ctx, &coll.Call{Kind: coll.Barrier})
}

// Bcast copies the root's buf into every other rank's, of the same length. It is
// collective; see [Comm.Barrier].
func (c *Comm) Bcast(ctx context.Context, root int, buf []byte) error {
	return c.run(ctx, &coll.Call{Kind: coll.Bcast, Root: root, Send: buf, Recv: buf})
}

// BcastBytes is a [Comm.Bcast] whose length, of up to 16 GiB, only the root knows. It returns
// buf on the root. Elsewhere it ignores buf and returns a new slice.
func (c *Comm) BcastBytes(ctx context.Context, root int, buf []byte) ([]byte, error) {
	call := coll.Call{Kind: coll.BcastBytes, Root: root}
	if c.Rank() == root {
		call.Send, call.Recv = buf, buf
	}
	if err := c.run(ctx, &call); err != nil {
		return nil, err
	}
	return call.Recv, nil
}

// Gather joins every rank's send, in rank order, in the root's recv, which must
// be Size times as long. Other ranks' recv is ignored. The buffers may overlap.
// It is collective; see [Comm.Barrier].
func (c *Comm) Gather(ctx context.Context, root int, send, recv []byte) error {
	return c.run(ctx, &coll.Call{Kind: coll.Gather, Root: root, Send: send, Recv: recv})
}

// Scatter cuts the root's send into Size blocks as long as recv, and gives rank i
// block i. Other ranks' send is ignored. The buffers may overlap. It is
// collective; see [Comm.Barrier].
func (c *Comm) Scatter(ctx context.Context, root int, send, recv []byte) error {
	return c.run(ctx, &coll.Call{Kind: coll.Scatter, Root: root, Send: send, Recv: recv})
}

// Allgather is [Comm.Gather] into every rank's recv.
func (c *Comm) Allgather(ctx context.Context, send, recv []byte) error {
	return c.run(ctx, &coll.Call{Kind: coll.Allgather, Send: send, Recv: recv})
}

// Alltoall cuts send and recv into Size blocks each, and copies block j of rank
// i's send to block i of rank j's recv. They may be the same slice, but must not
// otherwise overlap. It is collective; see [Comm.Barrier].
func (c *Comm) Alltoall(ctx context.Context, send, recv []byte) error {
	return c.run(ctx, &coll.Call{Kind: coll.Alltoall, Send: send, Recv: recv})
}

// Bcast is [Comm.Bcast] for elements.
//
// T is any type with a size and no pointers, here and in the other generic calls. If it differs
// between the ranks of a collective call, all get [ErrMismatch].
func Bcast[T any](ctx context.Context, c *Comm, root int, buf []T) error {
	return runTyped(ctx, c, &coll.Call{Kind: coll.Bcast, Root: root}, buf, buf)
}

// Gather is [Comm.Gather] for elements.
func Gather[T any](ctx context.Context, c *Comm, root int, send, recv []T) error {
	return runTyped(ctx, c, &coll.Call{Kind: coll.Gather, Root: root}, send, recv)
}

// Scatter is [Comm.Scatter] for elements.
func Scatter[T any](ctx context.Context, c *Comm, root int, send, recv []T) error {
	return runTyped(ctx, c, &coll.Call{Kind: coll.Scatter, Root: root}, send, recv)
}

// Allgather is [Comm.Allgather] for elements.
func Allgather[T any](ctx context.Context, c *Comm, send, recv []T) error {
	return runTyped(ctx, c, &coll.Call{Kind: coll.Allgather}, send, recv)
}

// Alltoall is [Comm.Alltoall] for elements. Each block is a whole number of them.
func Alltoall[T any](ctx context.Context, c *Comm, send, recv []T) error {
	return runTyped(ctx, c, &coll.Call{Kind: coll.Alltoall}, send, recv)
}

// Gatherv is a [Comm.Gather] of counts[i] elements from rank i. The blocks lie one after
// another, and fill the root's recv exactly. Other ranks' recv and counts are ignored.
func Gatherv[T any](ctx context.Context, c *Comm, root int, send, recv []T, counts []int) error {
	return runTyped(ctx, c, &coll.Call{Kind: coll.Gatherv, Root: root, RecvCounts: counts}, send, recv)
}

// Scatterv is a [Comm.Scatter] of counts[i] elements to rank i. Other ranks than the root
// give only recv, of the length that they are to get.
func Scatterv[T any](ctx context.Context, c *Comm, root int, send []T, counts []int, recv []T) error {
	return runTyped(ctx, c, &coll.Call{Kind: coll.Scatterv, Root: root, SendCounts: counts}, send, recv)
}

// Allgatherv is [Gatherv] into every rank's recv.
func Allgatherv[T any](ctx context.Context, c *Comm, send, recv []T, counts []int) error {
	return runTyped(ctx, c, &coll.Call{Kind: coll.Allgatherv, RecvCounts: counts}, send, recv)
}

// Alltoallv is a [Comm.Alltoall] in which this rank sends sendCounts[i] elements to rank i,
// and receives recvCounts[i] from it. If the buffers overlap, it works from a copy of send.
func Alltoallv[T any](ctx context.Context, c *Comm, send []T, sendCounts []int, recv []T, recvCounts []int) error {
	return runTyped(ctx, c, &coll.Call{Kind: coll.Alltoallv, SendCounts: sendCounts, RecvCounts: recvCounts}, send, recv)
}

// runTyped completes a call with its buffers, and makes it.
func runTyped[T any](ctx context.Context, c *Comm, call *coll.Call, send, recv []T) error {
	if call.Invalid == nil {
		call.Element, call.Invalid = coll.ElementOf[T]()
	}
	if call.Invalid == nil {
		call.Send, call.Recv = element.Bytes(send), element.Bytes(recv)
	}
	return c.run(ctx, call)
}

func (c *Comm) run(ctx context.Context, call *coll.Call) error {
	if c.observer != nil {
		return c.runObserved(ctx, call)
	}
	return c.group.Run(ctx, call)
}
