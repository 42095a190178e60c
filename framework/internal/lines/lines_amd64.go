//go:build !race

package lines

import "unsafe"

const (
	lineSize = 64
	pageSize = 4096
)

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// apart reports whether the first n bytes of two slices have none in common.
func apart(a, b []byte, n int) bool {
	return address(a)-address(b) >= uintptr(n) && address(b)-address(a) >= uintptr(n)
}

func copyLong(dst, src []byte) int {
	n := min(len(dst), len(src))
	// Some Zen cores copy a string byte by byte if, within a page, its destination
	// lies just after its source.
	if after := (address(dst) - address(src)) % pageSize; n < Long || 0 < after && after < 32 || !apart(dst, src, n) {
		return copy(dst, src)
	}
	copyString(&dst[0], &src[0], n)
	return n
}

// CopyPast is Copy for a destination that nobody will read while it could still
// be in the cache. It writes straight to memory.
func CopyPast(dst, src []byte) int {
	n := min(len(dst), len(src))
	if n < Long || !apart(dst, src, n) {
		return copy(dst, src)
	}
	head := int(-address(dst) % lineSize)
	tail := n - (n-head)%lineSize
	copy(dst[:head], src)
	copyStreaming(&dst[head], &src[head], tail-head)
	copy(dst[tail:], src[tail:])
	return n
}

// Claim starts fetching a line for writing, and does not wait for it.
//
//go:noescape
func Claim(line *[lineSize]byte)

//go:noescape
func copyString(dst, src *byte, n int)

// copyStreaming takes one or more whole lines, aligned at dst.
//
//go:noescape
func copyStreaming(dst, src *byte, n int)
