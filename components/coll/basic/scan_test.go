package basic_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/commtest"
)

// scramble is neither associative nor commutative, so its result tells how the operands were grouped.
func scramble(acc, in []uint64) {
	for i := range acc {
		acc[i] = (acc[i]^acc[i]>>29)*0x9e3779b97f4a7c15 + in[i]
	}
}

// The long scans have several pieces and a shorter last one. The short ones are inline.
func TestAScansBitsDoNotDependOnItsLength(t *testing.T) {
	const long, short = 33_000, 1000
	type scan func(context.Context, *comm.Comm, []uint64, []uint64, comm.Op[uint64]) error
	body := func(ctx context.Context, c *comm.Comm) error {
		send := make([]uint64, long)
		for i := range send {
			send[i] = uint64(c.Rank()*long + i + 1)
		}
		for _, scan := range []scan{comm.Scan[uint64], comm.Exscan[uint64]} {
			want, apart, inPlace := slices.Clone(send), slices.Clone(send), slices.Clone(send)
			for part := range slices.Chunk(want, short) {
				require.NoError(t, scan(ctx, c, part, part, scramble))
			}
			require.NoError(t, scan(ctx, c, send, apart, scramble))
			require.NoError(t, scan(ctx, c, inPlace, inPlace, scramble))
			if !slices.Equal(want, apart) || !slices.Equal(want, inPlace) {
				return fmt.Errorf("rank %d: a long scan differs from short ones", c.Rank())
			}
		}
		return nil
	}
	for _, ranks := range []int{1, 2, 3, 4, 7, 13} {
		t.Run(fmt.Sprint(ranks), func(t *testing.T) {
			commtest.Run(t, ranks, body, commtest.WithParam("coll", "basic"))
		})
	}
}
