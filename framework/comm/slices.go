package comm

import (
	"context"
	"fmt"
	"slices"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/internal/element"
)

// Each of these moves the counts in one collective call, and the elements in another. A rank that
// cannot go on still makes the next call, as an invalid one, so that all ranks get ErrMismatch.

// GatherSlices gives the root every rank's own, in rank order, and the other ranks nil. The lengths may
// differ. It is collective; see [Comm.Barrier].
//
// The results share one new array, of up to 16 GiB. If that is too little, every rank gets [ErrMismatch].
func GatherSlices[T any](ctx context.Context, c *Comm, root int, own []T) ([][]T, error) {
	call := coll.Call{Kind: coll.Gatherv, Root: root}
	if c.Rank() == root {
		call.RecvCounts = make([]int, c.Size())
	}
	if err := Gather(ctx, c, root, []int{len(own)}, call.RecvCounts); err != nil {
		return nil, err
	}
	return receiveSlices(ctx, c, &call, own)
}

// AllgatherSlices is [GatherSlices] with a result on every rank.
func AllgatherSlices[T any](ctx context.Context, c *Comm, own []T) ([][]T, error) {
	call := coll.Call{Kind: coll.Allgatherv, RecvCounts: make([]int, c.Size())}
	if err := Allgather(ctx, c, []int{len(own)}, call.RecvCounts); err != nil {
		return nil, err
	}
	return receiveSlices(ctx, c, &call, own)
}

// AlltoallSlices sends out[i] to rank i, and returns what each rank has sent to this one. There must be
// a slice for each rank, of any length. The limit of [GatherSlices] applies to out and to the result.
func AlltoallSlices[T any](ctx context.Context, c *Comm, out [][]T) ([][]T, error) {
	call := coll.Call{Kind: coll.Alltoallv, SendCounts: make([]int, len(out)), RecvCounts: make([]int, c.Size())}
	for rank, block := range out {
		call.SendCounts[rank] = len(block)
	}
	counting := coll.Call{Kind: coll.Alltoall}
	if len(out) == c.Size() {
		_, counting.Invalid = totalCount[T](call.SendCounts)
	} else {
		counting.Invalid = fmt.Errorf("AlltoallSlices has %d slices, but there are %d ranks", len(out), c.Size())
	}
	if err := runTyped(ctx, c, &counting, call.SendCounts, call.RecvCounts); err != nil {
		return nil, err
	}
	// Only its receiver knows each total, and no rank should copy out if one is going to refuse.
	consent := coll.Call{Kind: coll.Barrier}
	_, consent.Invalid = totalCount[T](call.RecvCounts)
	if err := c.run(ctx, &consent); err != nil {
		return nil, err
	}
	return receiveSlices(ctx, c, &call, slices.Concat(out...))
}

// receiveSlices makes a call into a new array, and cuts that by the call's RecvCounts.
func receiveSlices[T any](ctx context.Context, c *Comm, call *coll.Call, send []T) ([][]T, error) {
	var total int
	total, call.Invalid = totalCount[T](call.RecvCounts)
	recv := make([]T, total)
	if err := runTyped(ctx, c, call, send, recv); err != nil || call.RecvCounts == nil {
		return nil, err
	}
	blocks := make([][]T, len(call.RecvCounts))
	for rank, count := range call.RecvCounts {
		blocks[rank], recv = recv[:count:count], recv[count:]
	}
	return blocks, nil
}

// maxSliceBytes is the most that a rank allocates for one side of a call.
const maxSliceBytes = 16 << 30

// totalCount adds up counts, or says why so many of T must not be allocated.
func totalCount[T any](counts []int) (total int, err error) {
	if _, err := element.Check[T](); err != nil {
		return 0, err
	}
	limit := maxSliceBytes / element.Size[T]()
	for rank, count := range counts {
		if count < 0 || count > limit-total {
			return 0, fmt.Errorf("with a count of %d for rank %d, the slices exceed the limit of 16 GiB: move them in parts", count, rank)
		}
		total += count
	}
	return total, nil
}
