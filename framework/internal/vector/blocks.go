package vector

import (
	"reflect"
	"unsafe"
)

const (
	// blockSize is the bytes that a loop takes in each turn.
	blockSize = 64
	// longSize is the length in bytes from which a loop repays the cost of reaching it.
	longSize = 2 * blockSize
	// pieceSize is the most that a loop is given at once. Assembly cannot be preempted, so
	// a longer run would hold up the garbage collector.
	pieceSize = 256 << 10
)

// A loop is written in assembly. It combines size bytes, which are one or more whole blocks
// at any alignment.
type loop func(dst, lower, higher unsafe.Pointer, size int)

// loops has nil where only the portable loop is to be used.
var loops = supportedLoops()

func isLong[T Number](s []T) bool { return uintptr(len(s)) >= longSize/unsafe.Sizeof(s[0]) }

// combineBlocks combines the whole blocks if there is a loop for that, and returns what is left.
func combineBlocks[T Number](op Op, dst, lower, higher []T) (_, _, _ []T) {
	l := loops[reflect.TypeFor[T]().Kind()][op]
	if l == nil {
		return dst, lower, higher
	}
	size := int(unsafe.Sizeof(dst[0]))
	lower, higher = lower[:len(dst)], higher[:len(dst)]
	for len(dst)*size >= blockSize {
		piece := min(len(dst)*size, pieceSize) &^ (blockSize - 1)
		l.run(unsafe.Pointer(&dst[0]), unsafe.Pointer(&lower[0]), unsafe.Pointer(&higher[0]), piece)
		dst, lower, higher = dst[piece/size:], lower[piece/size:], higher[piece/size:]
	}
	return dst, lower, higher
}

// run calls the loop. Its prologue is where the goroutine can be preempted between pieces.
//
//go:noinline
func (l loop) run(dst, lower, higher unsafe.Pointer, size int) { l(dst, lower, higher, size) }
