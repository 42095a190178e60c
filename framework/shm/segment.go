package shm

import (
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/rlimit"
)

// MaxSegmentSize is the size of the largest segment, 1 TiB less a byte.
const MaxSegmentSize = 1<<40 - 1

// A Segment is anonymous memory that another process can map once it holds the
// descriptor. It has no name in any file system, so it vanishes with its last
// descriptor and mapping, and it is sealed at its size, so no holder can make
// another's mapping fault. Pages cost nothing until they are touched.
type Segment struct {
	fd   atomic.Int64 // -1 once closed
	size int
}

// NewSegment makes a segment of zeros. The name only labels it in /proc. On
// systems other than Linux the error matches [errors.ErrUnsupported].
func NewSegment(name string, size int) (*Segment, error) {
	s, err := newUnsealed(name, size)
	if err != nil {
		return nil, err
	}
	if err := s.seal(false); err != nil {
		return nil, err
	}
	return s, nil
}

// NewReadOnlySegment makes a segment of zeros that can be written only through mem, which maps all of
// it until [Unmap]. Whoever holds the descriptor can map it for reading, and can neither write it nor
// punch holes in it. [Punch] fails on mem too. It needs Linux 5.1.
func NewReadOnlySegment(name string, size int) (s *Segment, mem []byte, err error) {
	s, err = newUnsealed(name, size)
	if err != nil {
		return nil, nil, err
	}
	mem, err = s.Map(0, size, true)
	if err != nil {
		return nil, nil, errors.Join(err, s.Close())
	}
	if err := s.seal(true); err != nil {
		return nil, nil, errors.Join(err, Unmap(mem))
	}
	return s, mem, nil
}

// seal fixes the segment's size and its seals, and closes it if that fails.
func (s *Segment) seal(readOnly bool) error {
	if err := addSeals(s.Fd(), readOnly); err != nil {
		return errors.Join(fmt.Errorf("shm: seal a segment: %w", err), s.Close())
	}
	return nil
}

func newUnsealed(name string, size int) (*Segment, error) {
	if size <= 0 || size > MaxSegmentSize {
		return nil, fmt.Errorf("shm: segment %q: size %d is outside 1 to %d", name, size, MaxSegmentSize)
	}
	fd, err := create(name, size)
	if err != nil {
		return nil, fmt.Errorf("shm: create segment %q of %d bytes: %w", name, size, rlimit.Explain(err))
	}
	return newSegment(fd, size), nil
}

// OpenSegment adopts a descriptor that a peer sent, closing it on failure. It
// refuses anything that could shrink. Check Size before relying on a layout.
func OpenSegment(fd int) (*Segment, error) {
	size, err := sealedSize(fd)
	if err == nil && (size <= 0 || size > MaxSegmentSize) {
		err = fmt.Errorf("size %d is outside 1 to %d", size, MaxSegmentSize)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("shm: the peer's segment is unusable: %w", err)
	}
	return newSegment(fd, size), nil
}

func newSegment(fd, size int) *Segment {
	s := &Segment{size: size}
	s.fd.Store(int64(fd))
	return s
}

// Size returns the segment's length in bytes.
func (s *Segment) Size() int { return s.size }

// Fd returns the descriptor, which stays the segment's own, or -1 after Close.
func (s *Segment) Fd() int { return int(s.fd.Load()) }

// Map maps length bytes from offset, a multiple of the page size. The mapping
// lasts until [Unmap], even if the segment is closed or its maker dies.
func (s *Segment) Map(offset, length int, writable bool) ([]byte, error) {
	if offset < 0 || length <= 0 || length > s.size-offset {
		return nil, fmt.Errorf("shm: %d bytes at offset %d lie outside a segment of %d", length, offset, s.size)
	}
	prot := unix.PROT_READ
	if writable {
		prot |= unix.PROT_WRITE
	}
	mem, err := unix.Mmap(s.Fd(), int64(offset), length, prot, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("shm: map %d bytes: %w", length, rlimit.Explain(err))
	}
	return mem, nil
}

// Close gives up the descriptor. A second Close does nothing.
func (s *Segment) Close() error {
	if fd := s.fd.Swap(-1); fd >= 0 {
		return unix.Close(int(fd))
	}
	return nil
}

// Unmap removes a mapping. It takes the very slice that [Segment.Map] returned.
func Unmap(mem []byte) error {
	if err := unix.Munmap(mem); err != nil {
		return fmt.Errorf("shm: unmap %d bytes: %w", len(mem), err)
	}
	return nil
}

// Punch returns the whole pages within mem, part of a writable mapping, to the
// system. They read as zeros afterwards, in every process that maps them.
// Where the system cannot do that, the error matches [errors.ErrUnsupported].
func Punch(mem []byte) error {
	pages := wholePages(mem)
	if len(pages) == 0 {
		return nil
	}
	if err := punch(pages); err != nil {
		return fmt.Errorf("shm: punch %d bytes: %w", len(pages), err)
	}
	return nil
}
