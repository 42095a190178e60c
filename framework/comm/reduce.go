package comm

import (
	"context"

	"github.com/gomca/gomca/framework/coll"
)

// Reduce is [Allreduce] into the root's recv alone, with the same bits. Other
// ranks' recv is ignored.
func Reduce[T any](ctx context.Context, c *Comm, root int, send, recv []T, op Op[T]) error {
	return runReduction(ctx, c, &coll.Call{Kind: coll.Reduce, Root: root}, send, recv, op)
}

// Allreduce combines every rank's send, element by element and in rank order,
// into every rank's recv, of the same length. They may be the same slice, but
// must not otherwise overlap. It is collective; see [Comm.Barrier].
//
// How the operands are grouped depends only on the number of ranks, so a
// floating-point result has the same bits on every rank and in every run.
func Allreduce[T any](ctx context.Context, c *Comm, send, recv []T, op Op[T]) error {
	return runReduction(ctx, c, &coll.Call{Kind: coll.Allreduce}, send, recv, op)
}

// AllreduceValue is an [Allreduce] of one element, which it returns.
func AllreduceValue[T any](ctx context.Context, c *Comm, v T, op Op[T]) (result T, err error) {
	buf := []T{v}
	if err := Allreduce(ctx, c, buf, buf, op); err != nil {
		return result, err
	}
	return buf[0], nil
}

// ReduceScatter is an [Allreduce] of whose result rank i gets only a block, of counts[i]
// elements. The blocks lie one after another. The buffers may overlap.
func ReduceScatter[T any](ctx context.Context, c *Comm, send, recv []T, counts []int, op Op[T]) error {
	return runReduction(ctx, c, &coll.Call{Kind: coll.ReduceScatter, SendCounts: counts}, send, recv, op)
}

// Scan gives rank i the combination of the send of ranks 0 to i. Its buffers are like those
// of [Allreduce]. The bits of a floating-point result depend only on the number of ranks.
func Scan[T any](ctx context.Context, c *Comm, send, recv []T, op Op[T]) error {
	return runReduction(ctx, c, &coll.Call{Kind: coll.Scan}, send, recv, op)
}

// Exscan is a [Scan] that leaves out rank i's own send. It leaves rank 0's recv alone.
func Exscan[T any](ctx context.Context, c *Comm, send, recv []T, op Op[T]) error {
	return runReduction(ctx, c, &coll.Call{Kind: coll.Exscan}, send, recv, op)
}

func runReduction[T any](ctx context.Context, c *Comm, call *coll.Call, send, recv []T, op Op[T]) error {
	if op != nil {
		call.Operator = operator[T](op)
		if known := operator[T](op).recognise(c); known != nil {
			call.Builtin, call.Kernel = known.builtin, known.kernel
		} else {
			call.Identifier = operator[T](op)
		}
	}
	return runTyped(ctx, c, call, send, recv)
}
