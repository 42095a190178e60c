package shm

import (
	"os"
	"sync/atomic"
	"unsafe"

	"github.com/gomca/gomca/framework/internal/element"
)

// Words views mem as 64-bit words that processes may change atomically. It
// panics unless mem starts on an 8-byte boundary.
//
// Under the race detector, a Load may overtake an earlier Store to mapped memory. Use Swap where that
// order matters. [Doorbell.Ring] sees to it by itself.
func Words(mem []byte) []atomic.Uint64 {
	if element.Address(mem)%8 != 0 {
		panic("shm: Words needs memory aligned to 8 bytes")
	}
	return unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(unsafe.SliceData(mem))), len(mem)/8)
}

// RoundUp returns the least multiple of unit that is at least n. Unit is a power of two, such as the
// size of a cache line or of a page.
func RoundUp(n, unit int) int { return (n + unit - 1) &^ (unit - 1) }

// line returns the line at an offset, which is a multiple of its size within the
// ring. It spares the hottest paths their bounds checks.
func line(records []byte, offset int) *[lineSize]byte {
	return (*[lineSize]byte)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(records)), offset))
}

func firstWord(line *[lineSize]byte) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(line)) }

// wholePages trims mem inward to page boundaries.
func wholePages(mem []byte) []byte {
	mask := os.Getpagesize() - 1
	skip := -int(element.Address(mem)) & mask
	if skip >= len(mem) {
		return nil
	}
	return mem[skip : skip+(len(mem)-skip)&^mask]
}
