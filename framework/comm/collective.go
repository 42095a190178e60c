package comm

import (
	"context"

	"github.com/gomca/gomca/framework/internal/collective"
)

// Barrier returns once every rank has called it.
//
// It is a collective call, as are the others that every rank must make. The nth such
// call here meets the nth on each other rank, and they run one at a time. If a rank is
// gone or gives up, the call fails on every rank that still needs it and leaves that
// rank's output undefined. Every later collective call then fails with [ErrBroken].
func (c *Comm) Barrier(ctx context.Context) error { return c.collectives.Barrier(ctx) }

// Bcast copies the root's buf into every other rank's, of the same length. It is
// collective; see [Comm.Barrier].
func (c *Comm) Bcast(ctx context.Context, root int, buf []byte) error {
	return c.collectives.Bcast(ctx, root, buf)
}

// Gather joins every rank's send, in rank order, in the root's recv, which must
// be Size times as long. Other ranks' recv is ignored. The buffers may overlap.
// It is collective; see [Comm.Barrier].
func (c *Comm) Gather(ctx context.Context, root int, send, recv []byte) error {
	return c.collectives.Gather(ctx, root, send, recv)
}

// Scatter cuts the root's send into Size blocks as long as recv, and gives rank i
// block i. Other ranks' send is ignored. The buffers may overlap. It is
// collective; see [Comm.Barrier].
func (c *Comm) Scatter(ctx context.Context, root int, send, recv []byte) error {
	return c.collectives.Scatter(ctx, root, send, recv)
}

// Allgather is [Comm.Gather] into every rank's recv.
func (c *Comm) Allgather(ctx context.Context, send, recv []byte) error {
	return c.collectives.Allgather(ctx, send, recv)
}

// Alltoall cuts send and recv into Size blocks each, and copies block j of rank
// i's send to block i of rank j's recv. They may be the same slice, but must not
// otherwise overlap. It is collective; see [Comm.Barrier].
func (c *Comm) Alltoall(ctx context.Context, send, recv []byte) error {
	return c.collectives.Alltoall(ctx, send, recv)
}

// An Op sets acc[i] to acc[i] op in[i] for every i. It must be associative, but
// need not be commutative: acc always comes from lower ranks than in.
//
// It is given pieces of the vectors, of equal length and cut at any element. It
// must not change in, keep either slice, or make a collective call.
type Op[T Number] func(acc, in []T)

// Sum is the [Op] that adds. Integers wrap round.
func Sum[T Number](acc, in []T) {
	in = in[:len(acc)]
	i := 0
	for ; i < len(acc)-7; i += 8 {
		a, b := (*[8]T)(acc[i:i+8]), (*[8]T)(in[i:i+8])
		a[0] += b[0]
		a[1] += b[1]
		a[2] += b[2]
		a[3] += b[3]
		a[4] += b[4]
		a[5] += b[5]
		a[6] += b[6]
		a[7] += b[7]
	}
	for ; i < len(acc); i++ {
		acc[i] += in[i]
	}
}

// Min is the [Op] that keeps the lesser. As with the built-in min, a NaN wins.
func Min[T Number](acc, in []T) {
	for i, v := range in[:len(acc)] {
		acc[i] = min(acc[i], v)
	}
}

// Max is the [Op] that keeps the greater. As with the built-in max, a NaN wins.
func Max[T Number](acc, in []T) {
	for i, v := range in[:len(acc)] {
		acc[i] = max(acc[i], v)
	}
}

// Reduce is [Allreduce] into the root's recv alone, with the same bits. Other
// ranks' recv is ignored.
func Reduce[T Number](ctx context.Context, c *Comm, root int, send, recv []T, op Op[T]) error {
	return collective.Reduce(ctx, c.collectives, root, send, recv, op)
}

// Allreduce combines every rank's send, element by element and in rank order,
// into every rank's recv, of the same length. They may be the same slice, but
// must not otherwise overlap. It is collective; see [Comm.Barrier].
//
// How the operands are grouped depends only on the number of ranks, so a
// floating-point result has the same bits on every rank and in every run.
func Allreduce[T Number](ctx context.Context, c *Comm, send, recv []T, op Op[T]) error {
	return collective.Allreduce(ctx, c.collectives, send, recv, op)
}
