package heap

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/pool/shared"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
)

func newHeap(t *testing.T) *Heap {
	p, err := pool.Open(new(params.Set), pool.WithComponent("shared"))
	require.NoError(t, err)
	return New(p)
}

func alloc(t *testing.T, h *Heap, size int) []byte {
	buf, err := h.Alloc(size)
	require.NoError(t, err)
	return buf
}

func TestAHoldOnAnyPartKeepsJustThatAllocation(t *testing.T) {
	h, random := newHeap(t), rand.New(rand.NewPCG(1, 1))
	require.Nil(t, h.Hold(make([]byte, 8)))
	var bufs [][]byte
	for range 500 {
		bufs = append(bufs, alloc(t, h, 1+random.IntN(1<<random.IntN(18))))
	}
	require.Nil(t, h.Hold(make([]byte, 8)))
	for _, buf := range bufs {
		hold := h.Hold(buf[random.IntN(len(buf)):])
		require.ErrorContains(t, h.Free(buf), "still uses")
		hold.Release()
		require.NoError(t, h.Free(buf))
		require.ErrorContains(t, h.Free(buf), "live allocation")
	}
	require.Empty(t, h.blocks)
	require.NoError(t, h.Close())
}

func TestPinnedMemoryOutlastsFreeAndClose(t *testing.T) {
	h := newHeap(t)
	buf, freed := alloc(t, h, 100), 0
	buf[9] = 9
	first, second := h.Pin(buf[5:], func() { freed++ }), h.Pin(buf, func() { freed++ })
	require.NoError(t, h.Close())
	_, err := h.Alloc(1)
	require.ErrorIs(t, err, pool.ErrClosed)
	require.NoError(t, h.Free(buf))
	require.Equal(t, 2, freed)
	first.Release()
	first.Release()
	require.EqualValues(t, 9, buf[9])
	second.Release()
	_, _, err = h.Pool().Alloc(1, 0, pool.ReadWrite, 0)
	require.ErrorIs(t, err, pool.ErrClosed, "the pool closes with the last allocation")
}
