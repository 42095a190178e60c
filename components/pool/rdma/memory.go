package rdma

import (
	"errors"
	"fmt"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
)

var pageSize = uint64(os.Getpagesize())

// pagesOf rounds buf outward to pages. Addresses and lengths are below 2^63, so
// this cannot overflow.
func pagesOf(buf []byte) cache.Range {
	addr, mask := uint64(uintptr(unsafe.Pointer(unsafe.SliceData(buf)))), pageSize-1
	return cache.Range{Start: addr &^ mask, End: (addr + uint64(len(buf)) + mask) &^ mask}
}

// A mapping is the anonymous memory behind one allocation.
type mapping struct {
	pages  cache.Range // those of the allocation
	base   unsafe.Pointer
	length uintptr // includes the padding for alignment, which is never touched
}

func newMapping(size, align int) (mapping, []byte, error) {
	padding := max(align-int(pageSize), 0)
	if size > math.MaxInt-padding-int(pageSize) {
		return mapping{}, nil, fmt.Errorf("%w: that is more than the address space", pool.ErrNoResources)
	}
	length := uintptr(size + padding)
	base, err := unix.MmapPtr(-1, 0, nil, length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	switch {
	case errors.Is(err, unix.ENOMEM):
		return mapping{}, nil, fmt.Errorf("%w: mmap: %w; free some memory, or raise RLIMIT_AS or vm.max_map_count", pool.ErrNoResources, err)
	case err != nil:
		return mapping{}, nil, fmt.Errorf("mmap: %w", err)
	}
	buf := unsafe.Slice((*byte)(unsafe.Add(base, -uintptr(base)&uintptr(align-1))), size)
	return mapping{pagesOf(buf), base, length}, buf, nil
}

func (m mapping) unmap() error {
	if err := unix.MunmapPtr(m.base, m.length); err != nil {
		return fmt.Errorf("munmap %v: %w", m.pages, err)
	}
	return nil
}

// memlockLimit returns the most bytes that the system lets this process lock.
func memlockLimit() uint64 {
	var limit unix.Rlimit
	if exemptFromMemlock() || unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return math.MaxUint64
	}
	return limit.Cur
}
