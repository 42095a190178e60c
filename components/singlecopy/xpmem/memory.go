package xpmem

import (
	"fmt"
	"os"
	"slices"
	"unsafe"

	"github.com/gomca/gomca/components/internal/origin"
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

func address(buf []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(buf)))) }

var errForeign = fmt.Errorf("%w: xpmem serves only the Go heap, globals and this rank's own Alloc memory", transport.ErrIndirect)

// ownMemory recognises the writable memory whose pages no other process replaces: the Go heap,
// global variables and our pool. It is not safe for concurrent use.
type ownMemory struct {
	pool *pool.Pool // may be nil

	// Asking the runtime allocates, so the latest addresses that it has called its own are kept.
	// That answer stays true, since the runtime never unmaps its heap.
	goAddresses [32]uint64
	oldest      int
}

// contains takes a slice that is not empty.
func (m *ownMemory) contains(buf []byte) bool {
	if m.pool != nil {
		if _, pooled := m.pool.Locate(buf); pooled {
			return true
		}
	}
	if slices.Contains(m.goAddresses[:], address(buf)) {
		return true
	}
	if origin.Of(&buf[0]) == origin.Foreign {
		return false
	}
	m.goAddresses[m.oldest] = address(buf)
	m.oldest = (m.oldest + 1) % len(m.goAddresses)
	return true
}

// userSpace returns the addresses to which an attachment of r may be rounded out. The module
// refuses one that passes the end of its owner's user space. With four-level paging on amd64 that
// end is a page short of 2^47. Every other end is a multiple of any rounding, or is near no memory
// that we export.
func userSpace(r cache.Range) cache.Range {
	if end := uint64(1<<47 - os.Getpagesize()); r.End <= end {
		return cache.Range{End: end}
	}
	return cache.Range{End: 1 << 56}
}
