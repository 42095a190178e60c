package comm

import (
	"fmt"
	"math"
	"reflect"

	"github.com/gomca/gomca/framework/internal/element"
)

// AsBytes returns the memory of s, not a copy, in this machine's byte order. T must have
// a size and no pointers, or AsBytes panics.
func AsBytes[T any](s []T) []byte {
	if err := checkElement[T]("AsBytes"); err != nil {
		panic(err)
	}
	return element.Bytes(s)
}

// AsSlice returns the memory of b, not a copy, as elements of a type with a size and no
// pointers. b must hold a whole number of them and be aligned for T, as memory from
// [Comm.Alloc] is.
func AsSlice[T any](b []byte) ([]T, error) {
	if err := checkElement[T]("AsSlice"); err != nil {
		return nil, err
	}
	if size := element.Size[T](); len(b)%size != 0 {
		return nil, fmt.Errorf("comm: AsSlice of %d bytes as %v: the length must be a multiple of %d", len(b), reflect.TypeFor[T](), size)
	}
	if len(b) > 0 && !element.Aligned[T](b) {
		return nil, fmt.Errorf("comm: AsSlice of bytes at %p: they are not aligned for %v; make a []%[2]v and use AsBytes", b, reflect.TypeFor[T]())
	}
	return element.Slice[T](b), nil
}

// AllocSlice is [Comm.Alloc] for n elements of a type with a size and no pointers.
func AllocSlice[T any](c *Comm, n int) ([]T, error) {
	if err := checkElement[T]("AllocSlice"); err != nil {
		return nil, err
	}
	size := element.Size[T]()
	if n < 0 || n > math.MaxInt/size {
		return nil, fmt.Errorf("comm: AllocSlice of %d %v: the count must be from 0 to %d", n, reflect.TypeFor[T](), math.MaxInt/size)
	}
	buf, err := c.Alloc(n * size)
	return element.Slice[T](buf), err
}

// FreeSlice is [Comm.Free] for a slice from [AllocSlice].
func FreeSlice[T any](c *Comm, s []T) error {
	if err := checkElement[T]("FreeSlice"); err != nil {
		return err
	}
	return c.Free(element.Bytes(s))
}

// checkElement returns the error of a call whose elements cannot travel as bytes.
func checkElement[T any](call string) error {
	if _, err := element.Check[T](); err != nil {
		return fmt.Errorf("comm: %s: %w", call, err)
	}
	return nil
}
