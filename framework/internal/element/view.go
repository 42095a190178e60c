// Package element views slices of any type without pointers as bytes, and back, and
// describes such types so that ranks can compare them.
package element

import (
	"runtime"
	"unsafe"
)

// Size returns the bytes in a T.
func Size[T any]() int {
	var zero *T
	return int(unsafe.Sizeof(*zero))
}

// Bytes returns the memory of s, whose type [Check] must have accepted.
func Bytes[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), cap(s)*Size[T]())[:len(s)*Size[T]()]
}

// Aligned reports whether b starts where a T may.
func Aligned[T any](b []byte) bool {
	var zero *T
	return Address(b)%unsafe.Alignof(*zero) == 0
}

// Slice returns the whole elements in b, which must be aligned.
func Slice[T any](b []byte) []T {
	if len(b) < Size[T]() {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/Size[T]())
}

// Address returns where a slice starts.
func Address[T any](s []T) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(s))) }

// Copy is copy in pieces, since one long copy would hold up the garbage collector.
func Copy(dst, src []byte) {
	const piece = 1 << 20
	for min(len(dst), len(src)) > piece {
		copy(dst, src[:piece])
		dst, src = dst[piece:], src[piece:]
		runtime.Gosched()
	}
	copy(dst, src)
}

// Same reports whether two buffers start at one address.
func Same(a, b []byte) bool { return Address(a) == Address(b) }

// Overlap reports whether two buffers share a byte.
func Overlap(a, b []byte) bool {
	return max(Address(a), Address(b)) < min(Address(a)+uintptr(len(a)), Address(b)+uintptr(len(b)))
}
