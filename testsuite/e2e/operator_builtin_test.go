//go:build linux

package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

func TestEachBuiltinOperatorReducesAndDiffersFromTheOthers(t *testing.T) {
	t.Parallel()
	spawn(t, 3, pathAuto.with(), func(r rank) {
		cases := []struct {
			name string
			op   comm.Op[int32]
			want int32
		}{
			{"Sum", comm.Sum[int32], 23}, {"Min", comm.Min[int32], 6}, {"Max", comm.Max[int32], 10}, {"Prod", comm.Prod[int32], 420},
			{"And", comm.And[int32], 2}, {"Or", comm.Or[int32], 15}, {"Xor", comm.Xor[int32], 11},
		}
		for _, length := range []int{1, 16*kib + 3} {
			send := slices.Repeat([]int32{[]int32{6, 7, 10}[r.Rank()]}, length)
			for i, c := range cases {
				recv := make([]int32, length)
				for _, other := range cases[:i] {
					op := c.op
					if r.Rank() == 1 {
						op = other.op
					}
					err := comm.Allreduce(r.ctx, r.Comm, send, recv, op)
					require.ErrorIs(t, err, comm.ErrMismatch)
					require.ErrorContains(t, err, "with "+other.name+", and others with "+c.name)
				}
				r.ok(comm.Allreduce(r.ctx, r.Comm, send, recv, c.op))
				require.Equal(t, slices.Repeat([]int32{c.want}, length), recv, c.name)
			}
		}
	})
}
