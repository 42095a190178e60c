package origin

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

var (
	zeroedGlobal      [1 << 14]byte
	initializedGlobal = [64]byte{1}
)

func TestAddCleanupTellsOriginsApart(t *testing.T) {
	for _, n := range []int{1, 100, 1 << 20} {
		buf := make([]byte, n)
		require.Equal(t, GoHeap, Of(&buf[0]))
		require.Equal(t, GoHeap, Of(&buf[n-1]))
	}
	require.Equal(t, GoGlobal, Of(&zeroedGlobal[5000]))
	require.Equal(t, GoGlobal, Of(&initializedGlobal[0]))
	require.NotEqual(t, GoHeap, Of(unsafe.StringData("read-only")))

	mapped, err := unix.Mmap(-1, 0, 1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	require.Equal(t, Foreign, Of(&mapped[0]))
	require.NoError(t, unix.Munmap(mapped))
}
