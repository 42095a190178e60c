//go:build race

package rma

import (
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
)

// What orders a peer's access with the owner's own passes through other processes, where the race
// detector cannot follow. So the accesses that the owner makes for a peer are hidden from it, as
// those of the kernel, a device or the peer itself are.

// copyUnwatched is a loop because the detector watches the built-in copy in any function.
//
//go:norace
func copyUnwatched(dst, src []byte) []byte {
	for i := range src {
		dst[i] = src[i]
	}
	return dst
}

func writeForPeer(_ *link.Link, mem, payload []byte) { copyUnwatched(mem, payload) }

func readForPeer(mem []byte) []byte { return copyUnwatched(make([]byte, len(mem)), mem) }

// updateForPeer still synchronises with the owner's atomic operations on the word.
func updateForPeer(word *atomic.Int64, op *wire.Access) (old int64) {
	runtime.RaceReleaseMerge(unsafe.Pointer(word))
	defer runtime.RaceAcquire(unsafe.Pointer(word))
	runtime.RaceDisable()
	defer runtime.RaceEnable()
	return updateWord(word, op)
}
