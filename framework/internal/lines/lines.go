// Package lines moves cache lines in the ways that are fastest between cores.
//
// A store to a line that another core has read must first fetch the line and
// take it from that core, which on AMD's Zen makes a copy up to five times
// slower. The processor's own string copy overwrites whole lines without
// fetching them. Processors other than amd64, and builds with the race
// detector, use the built-in copy throughout.
package lines

const lineSize = 64

// The lengths from which the string copy is the faster, in each direction.
const (
	longWrite = 1 << 10
	longRead  = 16 << 10
)

// Write is copy, into memory that another core has read or will.
func Write(dst, src []byte) int {
	if len(src) < longWrite {
		return copy(dst, src)
	}
	return writeLong(dst, src)
}

// Read is copy, out of memory that another core has written.
func Read(dst, src []byte) int {
	if len(src) < longWrite {
		return copy(dst, src)
	}
	return readLong(dst, src)
}

func readAndZero(dst, src []byte) {
	for ; len(src) >= lineSize; dst, src = dst[lineSize:], src[lineSize:] {
		*(*[lineSize]byte)(dst) = [lineSize]byte(src)
		clear(src[:8])
	}
}
