//go:build linux

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

// compose is associative but not commutative: each number is a map x -> ax+b
// modulo 2^32, with a made odd so that no operand is forgotten.
func compose(acc, in []uint64) {
	for i, g := range in {
		f := acc[i]
		acc[i] = (f>>32|1)*(g>>32|1)<<32 | uint64(uint32((g>>32|1)*f+g))
	}
}

// A trial holds every rank's input, and what a serial program makes of them. The
// ranks of a job share it.
type trial struct {
	inputs            [][]uint64
	joined            []byte // the first block of each input
	composed          []uint64
	ranks, size, each int
}

// newTrial prepares calls whose longest buffer has about size bytes. Input i is
// a shifted view of one pattern.
func newTrial(ranks, size int) *trial {
	tr := &trial{ranks: ranks, size: size, each: size / ranks}
	words := make([]uint64, size/8+1+ranks)
	fill(comm.AsBytes(words), size)
	for i := range ranks {
		tr.inputs = append(tr.inputs, words[i:i+size/8])
		tr.joined = append(tr.joined, tr.bytes(i)[:tr.each]...)
	}
	tr.composed = slices.Clone(tr.inputs[0])
	for _, in := range tr.inputs[1:] {
		compose(tr.composed, in)
	}
	return tr
}

func (tr *trial) bytes(rank int) []byte { return comm.AsBytes(tr.inputs[rank])[:tr.size] }

// check makes every call. The space must hold the trial's size.
func (tr *trial) check(r rank, root int, inPlace bool, space []uint64) {
	me, each, all := r.Rank(), tr.each, tr.each*tr.ranks
	mine, out := tr.bytes(me), comm.AsBytes(space)
	equal := func(call string, want, got []byte) {
		require.True(r.t, bytes.Equal(want, got), "%s of %d bytes, root %d, on rank %d", call, tr.size, root, me)
		clear(got)
	}
	source := func(data []byte, at int) []byte {
		if !inPlace {
			return data
		}
		return out[at : at+copy(out[at:], data)]
	}

	if me == root {
		copy(out, mine)
	}
	r.ok(r.Bcast(r.ctx, root, out[:tr.size]))
	equal("Bcast", tr.bytes(root), out[:tr.size])

	r.ok(r.Gather(r.ctx, root, source(mine[:each], me*each), out[:all]))
	if me == root {
		equal("Gather", tr.joined, out[:all])
	}
	r.ok(r.Scatter(r.ctx, root, source(mine[:all], 0), out[:each]))
	equal("Scatter", tr.bytes(root)[me*each:][:each], out[:each])

	r.ok(r.Allgather(r.ctx, source(mine[:each], me*each), out[:all]))
	equal("Allgather", tr.joined, out[:all])

	r.ok(r.Alltoall(r.ctx, source(mine[:all], 0), out[:all]))
	for from := range tr.ranks {
		equal("Alltoall", tr.bytes(from)[me*each:][:each], out[from*each:][:each])
	}

	recv := space[:len(tr.composed)]
	operands := func() []uint64 {
		send, err := comm.AsSlice[uint64](source(comm.AsBytes(tr.inputs[me]), 0))
		r.ok(err)
		return send
	}
	r.ok(comm.Reduce(r.ctx, r.Comm, root, operands(), recv, compose))
	if me == root {
		equal("Reduce", comm.AsBytes(tr.composed), comm.AsBytes(recv))
	}
	r.ok(comm.Allreduce(r.ctx, r.Comm, operands(), recv, compose))
	equal("Allreduce", comm.AsBytes(tr.composed), comm.AsBytes(recv))
}

func TestCollectivesMatchSerial(t *testing.T) {
	for ranks := 1; ranks <= 9; ranks++ {
		t.Run(fmt.Sprint(ranks), func(t *testing.T) {
			sizes := []int{0, 1, 9, 1001, 8 * kib, 8*kib + 8, 70001, scaled(1536, 520)*kib + 8}
			if *fullCounts || ranks <= scaled(5, 0) {
				sizes = append(sizes, 16*mib)
			}
			var trials []*trial
			for _, size := range sizes {
				trials = append(trials, newTrial(ranks, size))
			}
			run(t, ranks, pathAuto.with(), func(r rank) {
				space := make([]uint64, max(slices.Max(sizes), 2*mib)/8)
				for _, tr := range trials {
					roots := ranks
					if tr.size > scaled(mib, kib) {
						roots = 1
					}
					for i := range roots {
						root := (ranks/2 + i) % ranks
						tr.check(r, root, (r.Rank()+i)%2 == 0, space)
						if tr.size < scaled(2*mib, 64*kib) {
							tr.check(r, root, (r.Rank()+i)%2 == 1, space)
						}
					}
				}
			})
		})
	}
}

func TestCollectivesOnEveryPathWithTinyLimits(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		trials := []*trial{newTrial(3, 3000), newTrial(3, 70001)}
		spawn(t, 3, p.with(tinyLimits...), func(r rank) {
			space, err := comm.AllocSlice[uint64](r.Comm, 9000)
			r.ok(err)
			for i, tr := range trials {
				tr.check(r, i, i == 0, space)
			}
			r.ok(comm.FreeSlice(r.Comm, space))
		})
	})
}

func TestReductionBitsDependOnlyOnTheRankCount(t *testing.T) {
	const ranks = 7
	term := func(rank int) float64 { return math.Pow(-3.7, float64(rank*5%ranks)) / 7 }
	want := ((term(0) + term(1)) + (term(2) + term(3))) + ((term(4) + term(5)) + term(6))
	run(t, ranks, pathAuto.with(), func(r rank) {
		for _, n := range []int{1, 1025, 65537} {
			send, recv := slices.Repeat([]float64{term(r.Rank())}, n), make([]float64, n)
			r.ok(comm.Allreduce(r.ctx, r.Comm, send, recv, comm.Sum))
			require.True(t, slices.Equal(recv, slices.Repeat([]float64{want}, n)), "%d elements", n)
			r.ok(comm.Reduce(r.ctx, r.Comm, 2, send, send, comm.Sum))
			if r.Rank() == 2 {
				require.True(t, slices.Equal(recv, send), "%d elements", n)
			}
		}
	})
}

// everyCollective returns a call of each kind, on blocks of some bytes.
func everyCollective(r rank, block int) []func(context.Context) error {
	one, all := make([]byte, block), make([]byte, block*r.Size())
	return []func(context.Context) error{
		r.Barrier,
		func(ctx context.Context) error { return r.Bcast(ctx, 0, all) },
		func(ctx context.Context) error { return r.Gather(ctx, 0, one, all) },
		func(ctx context.Context) error { return r.Scatter(ctx, 0, all, one) },
		func(ctx context.Context) error { return r.Allgather(ctx, one, all) },
		func(ctx context.Context) error { return r.Alltoall(ctx, all, all) },
		func(ctx context.Context) error { return comm.Reduce(ctx, r.Comm, 0, one, one, comm.Sum) },
		func(ctx context.Context) error { return comm.Allreduce(ctx, r.Comm, one, one, comm.Max) },
	}
}

func TestCollectiveMismatchFailsEveryRank(t *testing.T) {
	run(t, 5, pathAuto.with(), func(r rank) {
		ctx, c, buf := r.ctx, r.Comm, make([]byte, 40)
		usual, empty, long := everyCollective(r, 8), everyCollective(r, 0), everyCollective(r, 200*kib)
		for odd := range r.Size() {
			differ := func(kind int, other func(context.Context) error) {
				if r.Rank() != odd {
					other = usual[kind]
				}
				require.ErrorIs(t, other(ctx), comm.ErrMismatch, "call %d, odd rank %d", kind, odd)
			}
			for kind := 1; kind < len(usual); kind++ {
				differ(kind, usual[kind-1])
				differ(kind, empty[kind])
				differ(kind, long[kind])
			}
			differ(1, func(context.Context) error { return r.Bcast(ctx, 1, buf) })
			differ(1, func(context.Context) error { return r.Bcast(ctx, 5, buf) })
			differ(2, func(context.Context) error { return r.Gather(ctx, odd, buf[:8], buf[:39]) })
			differ(4, func(context.Context) error { return r.Allgather(ctx, buf[:8], nil) })
			differ(5, func(context.Context) error { return r.Alltoall(ctx, buf[:39], buf[:39]) })
			differ(6, func(context.Context) error { return comm.Reduce(ctx, c, -1, buf[:8], buf[:8], comm.Sum) })
			differ(7, func(context.Context) error { return comm.Allreduce(ctx, c, buf[:8], buf[:8], nil) })
			differ(7, func(context.Context) error { return comm.Allreduce(ctx, c, buf[:8], buf[1:9], comm.Max) })
			differ(7, func(context.Context) error { return comm.Allreduce(ctx, c, make([]int8, 8), make([]int8, 8), comm.Max) })
			r.barrier()
		}
	})
}
