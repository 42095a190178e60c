package collective

import "unsafe"

// Number is any integer or floating-point type. None holds a pointer, and every
// bit pattern is a value, which makes the views below safe.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 |
		~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr |
		~float32 | ~float64
}

// SizeOf returns the bytes in a T.
func SizeOf[T Number]() int { return int(unsafe.Sizeof(T(0))) }

// Bytes returns the memory of s.
func Bytes[T Number](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), cap(s)*SizeOf[T]())[:len(s)*SizeOf[T]()]
}

// Aligned reports whether b starts where a T may.
func Aligned[T Number](b []byte) bool { return address(b)%unsafe.Alignof(T(0)) == 0 }

// Numbers returns the whole elements in b, which must be aligned.
func Numbers[T Number](b []byte) []T {
	if len(b) < SizeOf[T]() {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/SizeOf[T]())
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// staggered reports whether two buffers of one length overlap without being the same.
func staggered(a, b []byte) bool {
	x, y := address(a), address(b)
	return x != y && max(x, y)-min(x, y) < uintptr(len(a))
}

// same reports whether two buffers that are not empty start at one address.
func same[T Number](a, b []T) bool { return &a[0] == &b[0] }
