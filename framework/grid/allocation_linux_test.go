//go:build !race

package grid_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/grid"
)

// The race detector makes sync.Pool drop what it is given, so that a wait which sleeps would allocate.
func TestASteadyExchangeAllocatesNothing(t *testing.T) {
	onEachTransport(t, 2, func(t *testing.T, ctx context.Context, c *comm.Comm) {
		for _, dims := range [][]int{{2, 1, 1}, {1, 1, 2}} {
			periodic := []bool{true, true, true}
			g := open(t, ctx, c, dims, periodic)
			checkExchange(t, ctx, c, g, []int{64 * dims[0], 64, 64 * dims[2]}, periodic, 1, asFloat)
			large, small := make([]float64, 66*66*66), make([]int32, 8*8*8)
			largeSize, smallSize := []int{64, 64, 64}, []int{4, 4, 4}
			var err error
			require.Zero(t, testing.AllocsPerRun(100, func() {
				err = errors.Join(err, grid.Exchange(ctx, g, large, largeSize, 1), grid.Exchange(ctx, g, small, smallSize, 2))
			}))
			require.NoError(t, err)
		}
	})
}
