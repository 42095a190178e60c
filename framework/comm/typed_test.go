package comm_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/commtest"
)

func TestViewsShareMemoryAndCheckIt(t *testing.T) {
	words := make([]uint32, 3)
	view, err := comm.AsSlice[int32](comm.AsBytes(words)[4:])
	require.NoError(t, err)
	view[1] = -1
	require.Equal(t, []uint32{0, 0, math.MaxUint32}, words)

	_, err = comm.AsSlice[int32](comm.AsBytes(words)[:5])
	require.ErrorContains(t, err, "multiple of 4")
	_, err = comm.AsSlice[int32](comm.AsBytes(words)[1:5])
	require.ErrorContains(t, err, "not aligned for int32")
	view, err = comm.AsSlice[int32](comm.AsBytes[int](nil))
	require.NoError(t, err)
	require.Empty(t, view)
}

func TestBuiltInOps(t *testing.T) {
	for n := range 20 {
		acc, in, want := make([]int, n), make([]int, n), make([]int, n)
		for i := range n {
			acc[i], in[i], want[i] = i, 100*i, 101*i
		}
		comm.Sum(acc, in)
		require.Equal(t, want, acc)
	}
	low, high, in := []float64{1, 5, 0}, []float64{1, 5, 0}, []float64{2, -3, math.NaN()}
	comm.Min(low, in)
	comm.Max(high, in)
	require.Equal(t, []float64{1, -3}, low[:2])
	require.Equal(t, []float64{2, 5}, high[:2])
	require.True(t, math.IsNaN(low[2]) && math.IsNaN(high[2]))
}

func TestWaitAllOutlastsAFailure(t *testing.T) {
	commtest.Run(t, 1, func(ctx context.Context, c *comm.Comm) error {
		for _, n := range []int{-1, math.MaxInt / 4} {
			_, err := comm.AllocSlice[int64](c, n)
			require.ErrorContains(t, err, "the count must be")
		}
		got, err := comm.AllocSlice[int64](c, 2)
		require.NoError(t, err)
		sent := comm.AsBytes([]int64{7, 8})
		err = comm.WaitAll(c.Irecv(ctx, 0, 0, nil), c.Irecv(ctx, 0, 1, comm.AsBytes(got)),
			c.Isend(ctx, 0, 0, sent), c.Isend(ctx, 0, 1, sent))
		require.ErrorIs(t, err, comm.ErrTruncated)
		require.Equal(t, []int64{7, 8}, got)
		return errors.Join(comm.FreeSlice(c, got[:0]), comm.WaitAll())
	})
}
