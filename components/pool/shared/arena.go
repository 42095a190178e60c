package shared

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/shm"
)

const (
	private = unix.MAP_ANON | unix.MAP_PRIVATE
	// clearChunk bounds one clear, during which the collector cannot stop us.
	clearChunk = 1 << 20
)

// An arena is one mapping and the list of its free ranges. Only the list changes.
type arena struct {
	base    uintptr
	mem     []byte
	segment *shm.Segment // nil if the memory is private
	free    *freeList
}

func address(buf []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(buf))) }

func (d *driver) newArena(size int) (*arena, error) {
	var mem []byte
	segment, err := d.newSegment("gomca-pool", size)
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		if mem, err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, private); err != nil {
			return nil, fmt.Errorf("map %d bytes of private memory: %w", size, err)
		}
	case err != nil:
		return nil, err
	default:
		if mem, err = segment.Map(0, size, true); err != nil {
			return nil, errors.Join(err, segment.Close())
		}
	}
	return &arena{base: address(mem), mem: mem, segment: segment, free: newFreeList(address(mem), size)}, nil
}

// tooLarge reports whether a smaller arena might succeed where one got err.
func tooLarge(err error) bool { return errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.EFBIG) }

func (a *arena) take(length, align int) ([]byte, bool) {
	offset, ok := a.free.take(length, align)
	if !ok {
		return nil, false
	}
	return a.mem[offset : offset+length], true
}

// scrub zeroes [start, end), which has just become part of the free range
// [freeStart, freeEnd). Its pages that are now wholly free are discarded.
func (a *arena) scrub(start, end, freeStart, freeEnd int) {
	for page := roundDown(start, pageSize); page < end; page += pageSize {
		if next := page + pageSize; freeStart <= page && next <= freeEnd {
			a.discard(page, next)
		} else {
			clear(a.mem[max(start, page):min(end, next)])
		}
	}
}

// discard returns whole pages to the system, after which they read as zeros.
// Where the kernel refuses, as it does for locked pages, they are only zeroed.
func (a *arena) discard(start, end int) {
	pages := a.mem[start:end]
	err := a.punch(pages)
	if err == nil {
		return
	}
	for len(pages) > clearChunk {
		clear(pages[:clearChunk])
		pages = pages[clearChunk:]
		runtime.Gosched()
	}
	clear(pages)
}

func (a *arena) punch(pages []byte) error {
	if a.segment != nil {
		return shm.Punch(pages)
	}
	// No madvise promises zeros on every system; a fresh mapping does.
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&pages[0]), uintptr(len(pages)),
		unix.PROT_READ|unix.PROT_WRITE, private|unix.MAP_FIXED)
	return err
}

// close punches nothing, because peers may still be reading. The kernel frees
// the pages when the last of them lets go.
func (a *arena) close() error {
	if a.segment == nil {
		return unix.Munmap(a.mem)
	}
	return errors.Join(shm.Unmap(a.mem), a.segment.Close())
}
