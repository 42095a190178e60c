package comm

import (
	"fmt"
	"math"

	"github.com/gomca/gomca/framework/internal/collective"
)

// Number is any integer or floating-point type.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 |
		~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr |
		~float32 | ~float64
}

// AsBytes returns the memory of s, not a copy, in this machine's byte order.
func AsBytes[T Number](s []T) []byte { return collective.Bytes(s) }

// AsSlice returns the memory of b, not a copy, as numbers. b must hold a whole
// number of them and be aligned for T, as memory from [Comm.Alloc] is.
func AsSlice[T Number](b []byte) ([]T, error) {
	size := collective.SizeOf[T]()
	if len(b)%size != 0 {
		return nil, fmt.Errorf("comm: AsSlice of %d bytes as %T: the length must be a multiple of %d", len(b), T(0), size)
	}
	if len(b) > 0 && !collective.Aligned[T](b) {
		return nil, fmt.Errorf("comm: AsSlice of bytes at %p: they are not aligned for %T; make a []%[2]T and use AsBytes", b, T(0))
	}
	return collective.Numbers[T](b), nil
}

// AllocSlice is [Comm.Alloc] for n numbers.
func AllocSlice[T Number](c *Comm, n int) ([]T, error) {
	size := collective.SizeOf[T]()
	if n < 0 || n > math.MaxInt/size {
		return nil, fmt.Errorf("comm: AllocSlice of %d %T: the count must be from 0 to %d", n, T(0), math.MaxInt/size)
	}
	buf, err := c.Alloc(n * size)
	return collective.Numbers[T](buf), err
}

// FreeSlice is [Comm.Free] for a slice from [AllocSlice].
func FreeSlice[T Number](c *Comm, s []T) error { return c.Free(AsBytes(s)) }
