package p2p

import "math/bits"

// What steady traffic needs is kept for reuse, up to these bounds for the whole rank.
const (
	maxSpares     = 1024
	maxSpareBytes = 2 << 20
)

// spares keeps values of one type. They come back as they were put.
type spares[T any] []*T

func (s *spares[T]) get() *T {
	last := len(*s) - 1
	if last < 0 {
		return new(T)
	}
	v := (*s)[last]
	(*s)[last], *s = nil, (*s)[:last]
	return v
}

func (s *spares[T]) put(v *T) {
	if len(*s) < maxSpares {
		*s = append(*s, v)
	}
}

// A buffer holds a message that has no receive, or that its receive cannot take as it comes.
type buffer struct {
	bytes []byte
	next  *buffer // among the spare ones
}

// sizeClass returns the capacity of the buffer for so many bytes, and a number for that capacity.
// There are eight in each doubling, so a buffer wastes less than an eighth.
func sizeClass(size int) (class, capacity int) {
	const least = 32
	if size <= least {
		return 0, least
	}
	shift := bits.Len(uint(size-1)) - 4
	steps := (size-1)>>shift + 1 // from 9 to 16
	return (shift-2)*8 + steps - 8, steps << shift
}

// spareBuffers keeps a stack of buffers for each class.
type spareBuffers struct {
	classes [129]*buffer // up to a capacity of maxSpareBytes
	bytes   int
}

// newBuffer returns one that can be kept for reuse, unless it is too long for that.
func newBuffer(size int) *buffer {
	_, capacity := sizeClass(size)
	if size > maxSpareBytes {
		capacity = size
	}
	return &buffer{bytes: make([]byte, size, capacity)}
}

func (s *spareBuffers) get(size int) *buffer {
	class, capacity := sizeClass(size)
	if size > maxSpareBytes || s.classes[class] == nil {
		return newBuffer(size)
	}
	b := s.classes[class]
	s.classes[class], s.bytes = b.next, s.bytes-capacity
	b.bytes, b.next = b.bytes[:size], nil
	return b
}

// put takes a buffer from get, or nil.
func (s *spareBuffers) put(b *buffer) {
	if b != nil && s.bytes+cap(b.bytes) <= maxSpareBytes {
		class, capacity := sizeClass(cap(b.bytes))
		b.next, s.classes[class], s.bytes = s.classes[class], b, s.bytes+capacity
	}
}
