//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

type celsius float32

// builtinsOf names the operators within generic code, where the compiler wraps each in a closure.
func builtinsOf[T comm.Number]() map[string]comm.Op[T] {
	return map[string]comm.Op[T]{"Sum": comm.Sum[T], "Min": comm.Min[T], "Max": comm.Max[T]}
}

// refuseDiffering has the last rank differ from the others in its operator.
func refuseDiffering[T comm.Number](r rank, length int) {
	ops := builtinsOf[T]()
	for _, names := range [][2]string{{"Sum", "Max"}, {"Sum", "Min"}, {"Min", "Max"}} {
		op, send, recv := ops[names[0]], slices.Repeat([]T{3}, length), make([]T, length)
		if r.Rank() == r.Size()-1 {
			op = ops[names[1]]
		}
		for _, err := range []error{
			comm.Reduce(r.ctx, r.Comm, 0, send, recv, op),
			comm.Allreduce(r.ctx, r.Comm, send, recv, op),
			comm.Exscan(r.ctx, r.Comm, send, recv, op),
		} {
			require.ErrorIs(r.t, err, comm.ErrMismatch)
			require.ErrorContains(r.t, err, fmt.Sprintf("with %s, and others with %s", names[0], names[1]))
		}
		require.Equal(r.t, make([]T, length), recv)
	}
}

func TestOperatorsNamedInGenericCodeAreCompared(t *testing.T) {
	t.Parallel()
	for _, ranks := range []int{2, 3} {
		spawn(t, ranks, pathAuto.with(), func(r rank) {
			refuseDiffering[int](r, 1)
			refuseDiffering[celsius](r, 64*kib)

			op, sum := comm.Sum[uint16], []uint16{1}
			if r.Rank() == 0 {
				op = builtinsOf[uint16]()["Sum"]
			}
			r.ok(comm.Allreduce(r.ctx, r.Comm, sum, sum, op))
			require.EqualValues(t, ranks, sum[0])
		})
	}
}

// An operand is a run of ranks, as a mask. The operator joins two runs that touch, and does so by
// calling a built-in one, for which it must not be taken.
func TestOwnOperatorSeesOnlyRealOperands(t *testing.T) {
	t.Parallel()
	const ranks = 5
	spawn(t, ranks, pathAuto.with(), func(r rank) {
		join := func(acc, in []uint8) {
			require.NotEmpty(t, acc)
			for i, run := range in {
				lowest := run & -run
				require.True(t, acc[i] < lowest && acc[i]&(lowest>>1) != 0, "%b does not end where %b begins", acc[i], run)
			}
			comm.Sum(acc, in)
		}
		r.ok(comm.Allreduce(r.ctx, r.Comm, nil, nil, join))
		alone, err := r.Split(r.ctx, r.Rank(), 0)
		r.ok(err)
		own, all := []uint8{1 << r.Rank()}, []uint8{0}
		r.ok(comm.Allreduce(r.ctx, alone, own, all, join))
		for range 2 {
			r.ok(comm.Allreduce(r.ctx, r.Comm, own, all, join))
			require.EqualValues(t, 1<<ranks-1, all[0])
		}

		op := comm.Max[uint8]
		if r.Rank() == 1 {
			op = func(acc, in []uint8) {
				greater := max(acc[0], in[0])
				comm.Min(acc, in)
				acc[0] = greater
			}
		}
		r.ok(comm.Allreduce(r.ctx, r.Comm, own, all, op))
		require.EqualValues(t, 1<<(ranks-1), all[0])
	})
}
