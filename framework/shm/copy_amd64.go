//go:build !race

package shm

import "golang.org/x/sys/cpu"

// copyAndScrub takes slices of one length, a multiple of the line size and not 0.
func copyAndScrub(dst, src []byte) {
	if cpu.X86.HasAVX2 {
		copyAndScrubAVX2(&dst[0], &src[0], len(src))
	} else {
		copyAndScrubPortable(dst, src)
	}
}

//go:noescape
func copyAndScrubAVX2(dst, src *byte, n int)
