package grid_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/grid"
	"github.com/gomca/gomca/testsuite/commtest"
)

// onEachTransport runs body in a job of processes for each transport.
func onEachTransport(t *testing.T, ranks int, body func(t *testing.T, ctx context.Context, c *comm.Comm), opts ...commtest.Option) {
	for _, transport := range []string{"vader", "sm", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			commtest.Spawn(t, ranks, func(ctx context.Context, c *comm.Comm) error {
				body(t, ctx, c)
				return nil
			}, append(opts, commtest.WithParam("transport", "self,"+transport))...)
		})
	}
}

func open(t *testing.T, ctx context.Context, c *comm.Comm, dims []int, periodic []bool) *grid.Grid {
	g, err := grid.New(ctx, c, dims, periodic)
	require.NoError(t, err)
	return g
}

// reference returns a block before and after an exchange, worked out cell by cell from the whole array.
// A cell's value is its index in that array. Halo cells begin with values that no other rank has.
func reference(g *grid.Grid, rank int, shape []int, periodic []bool, width int) (before, after []int) {
	start, size := g.Block(shape)
	cells := 1
	for _, n := range size {
		cells *= n + 2*width
	}
	before, after = make([]int, cells), make([]int, cells)
	for i := range cells {
		index, stride, rest, own, exists := 0, 1, i, true, true
		for d, n := range slices.Backward(size) {
			local := rest%(n+2*width) - width
			global := start[d] + local
			own = own && local >= 0 && local < n
			exists = exists && (periodic[d] || global >= 0 && global < shape[d])
			index += (global + width*shape[d]) % shape[d] * stride
			stride, rest = stride*shape[d], rest/(n+2*width)
		}
		before[i], after[i] = -1-rank, -1-rank
		if own {
			before[i] = index
		}
		if exists {
			after[i] = index
		}
	}
	return before, after
}

func checkExchange[T comparable](t *testing.T, ctx context.Context, c *comm.Comm, g *grid.Grid, shape []int, periodic []bool, width int, element func(int) T) {
	before, after := reference(g, c.Rank(), shape, periodic, width)
	data, want := make([]T, len(before)), make([]T, len(before))
	for i := range data {
		data[i], want[i] = element(before[i]), element(after[i])
	}
	_, size := g.Block(shape)
	require.NoError(t, grid.Exchange(ctx, g, data, size, width))
	require.True(t, slices.Equal(want, data), "%T, dims %v, periodic %v, shape %v, width %d", data, g.Dims(), periodic, shape, width)
}

func asFloat(i int) float64 { return float64(i) }

func TestExchangeMatchesASerialReference(t *testing.T) {
	onEachTransport(t, 6, func(t *testing.T, ctx context.Context, world *comm.Comm) {
		for ranks := 1; ranks <= world.Size(); ranks++ {
			c, err := world.Split(ctx, world.Rank()/ranks, 0)
			require.NoError(t, err)
			for seed := range uint64(15) {
				random := rand.New(rand.NewPCG(seed, uint64(ranks)))
				n := 1 + random.IntN(4)
				dims, periodic, shape := make([]int, n), make([]bool, n), make([]int, n)
				for d := range n {
					dims[d], periodic[d] = random.IntN(2), random.IntN(3) > 0
				}
				dims[random.IntN(n)] = 0
				g, width := open(t, ctx, c, dims, periodic), random.IntN(7-n)
				for d, count := range g.Dims() {
					shape[d] = count*max(width, 1) + random.IntN(8)
				}
				checkExchange(t, ctx, c, g, shape, periodic, width, asFloat)
				checkExchange(t, ctx, c, g, shape, periodic, width, func(i int) [3]byte { return [3]byte{byte(i), byte(i >> 8), byte(i >> 16)} })
				require.NoError(t, g.Close())
			}
		}
	})
}

func TestPlacesAndBlocks(t *testing.T) {
	onEachTransport(t, 6, func(t *testing.T, ctx context.Context, c *comm.Comm) {
		g, row, column := open(t, ctx, c, []int{2, 0}, []bool{false, true}), c.Rank()/3, c.Rank()%3
		require.Equal(t, []int{2, 3}, g.Dims())
		require.Equal(t, []int{row, column}, g.Coords())
		require.Equal(t, []int{3 + (column+2)%3, comm.ProcNull}[row], g.Neighbour(1, -7))
		require.Equal(t, 3*row+(column+1)%3, g.Neighbour(0, math.MaxInt))
		require.Equal(t, comm.ProcNull, g.Neighbour(math.MaxInt, 0))
		start, size := g.Block([]int{1, 8})
		require.Equal(t, [][]int{{row, 3 * column}, {1 - row, 3 - column/2}}, [][]int{start, size})
		require.Panics(t, func() { g.Neighbour(1) })
		require.Panics(t, func() { g.Block([]int{1, -1}) })
		require.NoError(t, g.Close())
		require.ErrorIs(t, grid.Exchange(ctx, g, []int{1}, []int{1, 1}, 0), comm.ErrClosed)
	})
}

func TestNewRefusesBadArgumentsOnEveryRank(t *testing.T) {
	onEachTransport(t, 4, func(t *testing.T, ctx context.Context, c *comm.Comm) {
		odd := c.Rank() / 3 // 1 on the last rank only
		for _, bad := range []struct {
			dims     []int
			periodic []bool
		}{
			{dims: []int{2 + 2*odd, 0}}, {dims: make([]int, 1+odd)}, {dims: []int{-odd}},
			{[]int{0}, []bool{odd == 1}}, {[]int{0}, []bool{true, true}},
			{dims: []int{3, 0}}, {dims: []int{2, 1}}, {dims: []int{-2, -2}}, {},
		} {
			_, err := grid.New(ctx, c, bad.dims, bad.periodic)
			require.ErrorIs(t, err, comm.ErrMismatch, "%v", bad)
		}
		require.NoError(t, c.Barrier(ctx))
	})
}

func TestTooWideAHaloFailsTheRanksConcerned(t *testing.T) {
	onEachTransport(t, 6, func(t *testing.T, ctx context.Context, c *comm.Comm) {
		// The rows of ranks have 2, 2 and 1 rows of cells. Only the first does not touch the thin one.
		shape, periodic := []int{5, 20_000}, []bool{false, true}
		g := open(t, ctx, c, []int{3, 2}, periodic)
		data, after := reference(g, c.Rank(), shape, periodic, 2)
		before := slices.Clone(data)
		_, size := g.Block(shape)
		err := grid.Exchange(ctx, g, data, size, 2)
		if g.Coords()[0] == 0 {
			require.NoError(t, err)
			require.True(t, slices.Equal(after, data))
		} else {
			require.ErrorIs(t, err, grid.ErrTooWide)
			require.Regexp(t, "rank [45]", err)
			for i, v := range data {
				require.True(t, v == before[i] || v == after[i] || before[i] < 0 && v < 0, "cell %d", i)
			}
		}
		checkExchange(t, ctx, c, g, shape, periodic, 1, asFloat)
	})
}

func TestOneRanksBadArgumentsReachItsCorners(t *testing.T) {
	onEachTransport(t, 4, func(t *testing.T, ctx context.Context, c *comm.Comm) {
		periodic, size := []bool{true, true}, []int{2, 2}
		g := open(t, ctx, c, []int{2, 2}, periodic)
		for i, bad := range []func() error{
			func() error { return grid.Exchange(ctx, g, make([]int64, 15), size, 1) },
			func() error { return grid.Exchange(ctx, g, make([]int64, 36), size, 2) },
			func() error { return grid.Exchange(ctx, g, make([]int64, 4), size, 0) },
			func() error { return grid.Exchange(ctx, g, make([]int64, 0), size, -1) },
			func() error { return grid.Exchange(ctx, g, make([]int64, 20), []int{2, 3}, 1) },
			func() error { return grid.Exchange(ctx, g, make([]int64, 4), []int{2}, 1) },
			func() error { return grid.Exchange(ctx, g, make([]int64, 0), []int{1<<32 - 2, 1<<32 - 2}, 1) },
			func() error { return grid.Exchange(ctx, g, make([]float64, 16), size, 1) },
			func() error { return grid.Exchange(ctx, g, make([]string, 16), size, 1) },
		} {
			if c.Rank() == 0 {
				require.ErrorIs(t, bad(), comm.ErrMismatch, "case %d", i)
			} else {
				require.ErrorIs(t, grid.Exchange(ctx, g, make([]int64, 16), size, 1), comm.ErrMismatch, "case %d", i)
			}
			checkExchange(t, ctx, c, g, []int{4, 4}, periodic, 1, asFloat)
		}
	})
}

// Rank 0 stops exchanging. The others keep their grids open, so only the failure itself can free rank 3.
func TestAFailureLeavesNoRankWaiting(t *testing.T) {
	for _, how := range []string{"death", "cancel", "revoke"} {
		t.Run(how, func(t *testing.T) {
			onEachTransport(t, 4, func(t *testing.T, ctx context.Context, c *comm.Comm) {
				g, callCtx := open(t, ctx, c, []int{4}, nil), ctx
				_, err := c.Agree(ctx, true)
				require.NoError(t, err)
				switch {
				case c.Rank() != 0:
				case how == "death":
					os.Exit(1)
				case how == "revoke":
					c.Revoke(errors.New("enough"))
				default:
					var cancel context.CancelFunc
					callCtx, cancel = context.WithCancel(ctx)
					cancel()
				}
				for err == nil {
					err = grid.Exchange(callCtx, g, make([]int, 3), []int{1}, 1)
				}
				require.True(t, errors.Is(err, comm.ErrBroken) || errors.Is(err, comm.ErrPeerGone) || errors.Is(err, callCtx.Err()), "%v", err)
				_, err = c.Agree(ctx, true)
				require.NoError(t, err)
			}, commtest.ExpectDeath(map[string][]int{"death": {0}}[how]...))
		})
	}
}
