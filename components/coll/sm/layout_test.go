package sm

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

func TestASlotIsTwoLinesWhoseFirstHasTheStepAndSomeData(t *testing.T) {
	var s slot
	require.Equal(t, 2*lineSize, slotSize)
	require.Equal(t, []uintptr{0, 8, 24, 32},
		[]uintptr{unsafe.Offsetof(s.step), unsafe.Offsetof(s.signature), unsafe.Offsetof(s.longest), unsafe.Offsetof(s.data)})
}

func TestTwoStepsInARowUseEveryChunkOnce(t *testing.T) {
	for ranks := 2; ranks <= 9; ranks++ {
		l := layout{ranks: ranks, chunk: lineSize, chunks: make([]byte, 2*ranks*lineSize)}
		for step := range uint64(4 * ranks) {
			used := map[*byte]bool{}
			for rank := range ranks {
				used[&l.chunkOf(rank, step)[0]], used[&l.chunkOf(rank, step+1)[0]] = true, true
			}
			require.Len(t, used, 2*ranks)
		}
	}
}
