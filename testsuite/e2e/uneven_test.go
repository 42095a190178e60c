//go:build linux

package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/params"
)

// A located value has padding, and a size that divides no length at which data is cut.
type located struct {
	Value float64
	Index int32
	Flags [5]int16
}

func minLocation(acc, in []located) {
	for i, v := range in {
		if v.Value < acc[i].Value {
			acc[i] = v
		}
	}
}

func TestUnevenCollectivesAndScans(t *testing.T) {
	const ranks, root = 5, 3
	onPaths(t, func(t *testing.T, p path) {
		run(t, ranks, p.with(), func(r rank) {
			me, c := r.Rank(), r.Comm
			for _, unit := range []int{1, 3000} {
				block := func(from, to int) []int32 { return slices.Repeat([]int32{int32(10*from + to)}, (from+2*to)%4*unit) }
				joined := func(block func(rank int) []int32) (all []int32, counts []int) {
					for i := range ranks {
						all, counts = append(all, block(i)...), append(counts, len(block(i)))
					}
					return all, counts
				}
				check := func(want []int32, call func(got []int32) error) {
					t.Helper()
					got := make([]int32, len(want))
					r.ok(call(got))
					require.True(t, slices.Equal(want, got))
				}
				all, counts := joined(func(i int) []int32 { return block(i, 0) })
				sent, sendCounts := joined(func(i int) []int32 { return block(me, i) })
				received, recvCounts := joined(func(i int) []int32 { return block(i, me) })
				check(all, func(got []int32) error { return comm.Allgatherv(r.ctx, c, block(me, 0), got, counts) })
				check(received, func(got []int32) error { return comm.Alltoallv(r.ctx, c, sent, sendCounts, got, recvCounts) })
				check(block(root, me), func(got []int32) error { return comm.Scatterv(r.ctx, c, root, sent, sendCounts, got) })
				check(block(me, 0), func(got []int32) error { return comm.ReduceScatter(r.ctx, c, all, got, counts, comm.Max) })
				if me == root {
					check(all, func(got []int32) error { return comm.Gatherv(r.ctx, c, root, block(me, 0), got, counts) })
				} else {
					r.ok(comm.Gatherv(r.ctx, c, root, block(me, 0), nil, nil))
				}
				ones := slices.Repeat([]int32{1}, unit)
				check(slices.Repeat([]int32{int32(me + 1)}, unit), func(got []int32) error { return comm.Scan(r.ctx, c, ones, got, comm.Sum) })
				check(slices.Repeat([]int32{int32(me)}, unit), func(got []int32) error { return comm.Exscan(r.ctx, c, ones, got, comm.Sum) })

				got, err := r.BcastBytes(r.ctx, root, pattern(me*unit*20, me))
				r.ok(err)
				require.Equal(t, pattern(root*unit*20, root), got)
			}
		})
	}, mainPaths...)
}

func TestStructsAndComplexNumbers(t *testing.T) {
	run(t, 3, pathAuto.with(), func(r rank) {
		for _, n := range []int{1, 50000} {
			values := make([]located, n)
			for i := range values {
				values[i] = located{Value: float64((i + r.Rank()) % 3), Index: int32(r.Rank())}
			}
			r.ok(comm.Allreduce(r.ctx, r.Comm, values, values, minLocation))
			for i, v := range values {
				if want := (located{Index: int32((3 - i%3) % 3)}); v != want {
					t.Fatalf("element %d is %v, want %v", i, v, want)
				}
			}
		}
		z := []complex128{complex(1, float64(r.Rank()))}
		r.ok(comm.Allreduce(r.ctx, r.Comm, z, z, comm.Sum))
		require.Equal(t, 3+3i, z[0])
	})
}

func TestDifferingOperatorsCountsAndTypesFailEveryRank(t *testing.T) {
	type named struct{ Name string }
	run(t, 4, pathAuto.with(), func(r rank) {
		for odd := range r.Size() {
			refused := func(err error, words string) {
				t.Helper()
				require.ErrorIs(t, err, comm.ErrMismatch)
				require.ErrorContains(t, err, words)
			}
			op, counts, send := comm.Sum[int], []int{1, 1, 1, 1}, []int{1, 2, 3, 4}
			if r.Rank() == odd {
				op, counts = comm.Max[int], []int{2, 0, 1, 1}
			}
			refused(comm.Allreduce(r.ctx, r.Comm, send, send, op), "with Sum, and others with Max")
			refused(comm.Alltoallv(r.ctx, r.Comm, send, counts, make([]int, 4), []int{1, 1, 1, 1}), "rank")
			refused(comm.Allgatherv(r.ctx, r.Comm, send[:counts[r.Rank()]], make([]int, 4), counts), "rank")
			if r.Rank() == odd {
				refused(comm.Allreduce(r.ctx, r.Comm, make([]named, 4), make([]named, 4), func(_, _ []named) {}), "named")
			} else {
				refused(comm.Allreduce(r.ctx, r.Comm, send, send, comm.Sum), "named")
			}
			require.Equal(t, []int{1, 2, 3, 4}, send)
			require.Equal(t, 4, r.sum(1))
		}
	})
}

func TestCollComponentIsChosenByParameter(t *testing.T) {
	for _, c := range []struct{ list, want string }{
		{"", "tuned"}, {"basic", "basic"}, {"^tuned", "basic"}, {"^basic,tuned", "basic"},
		{"^ml", "tuned"}, {"tuned,libnbc,self", "tuned"}, {"han,libnbc", "tuned"}, // as written for Open MPI
	} {
		run(t, 2, pathAuto.with("coll", c.list, "coll_tuned_use_dynamic_rules", "1", "coll_tuned_bcast_algorithm", "6"), func(r rank) {
			require.Equal(t, c.want, r.Stats().Collectives["Allreduce"], "coll=%s", c.list)
			require.Equal(t, 2, r.sum(1))
		})
	}
}

func TestRanksWithDifferentCollSettingsStillAgree(t *testing.T) {
	rendezvous := "@gomca-test-" + t.TempDir()
	r := rank{t: t, ctx: t.Context()}
	r.together(3, func(i int) error {
		set, err := params.Load(params.Isolated(), params.With("rank", fmt.Sprint(i)), params.With("size", "3"),
			params.With("rendezvous", rendezvous), params.With("secret", "0123456789abcdef"), params.With("coll_tuned_inline_vector", fmt.Sprint(i*100)))
		if err != nil {
			return err
		}
		c, err := comm.Init(context.Background(), comm.WithParams(set))
		if err != nil {
			return err
		}
		defer c.Close()
		sum := slices.Repeat([]int{1}, 16)
		if err := comm.Allreduce(r.ctx, c, sum, sum, comm.Sum); err != nil || sum[0] != 3 {
			return fmt.Errorf("the sum is %d: %w", sum[0], err)
		}
		return nil
	})
}
