package shm

import "encoding/binary"

// copyAndScrubPortable copies whole lines and zeroes the first word of each in
// src, while it is still in the nearest cache.
func copyAndScrubPortable(dst, src []byte) {
	for ; len(src) >= lineSize; dst, src = dst[lineSize:], src[lineSize:] {
		*(*[lineSize]byte)(dst) = [lineSize]byte(src)
		binary.LittleEndian.PutUint64(src, 0)
	}
}
