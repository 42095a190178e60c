// Package heap is the memory behind comm's Alloc, and the record of who uses it.
//
// A call that reads or writes a buffer after it could have returned holds the
// buffer's allocation, and Free refuses an allocation that is held. A window pins
// its allocation instead: Free succeeds and closes the window, but the memory goes
// back to the pool only when the last peer has left it.
//
// The heap outlives its rank's Close. The pool closes with the last allocation.
//
// One lock guards the index of allocations and their pins. No other lock is taken
// under it, and the pool is not called under it.
package heap

import (
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/element"
	"github.com/gomca/gomca/framework/pool"
)

// A Heap is one rank's allocations.
type Heap struct {
	pool *pool.Pool
	// Every allocation there has ever been lies between these addresses.
	low, high atomic.Uintptr

	mu sync.Mutex
	// An allocation of up to 2^n bytes is in size class n. It is filed under the one
	// or two aligned blocks of 2^n bytes that it touches, so a lookup by any address
	// takes one step for each class in use.
	blocks   map[block][]*Allocation
	peak     int // of len(blocks)
	classes  uint64
	recent   *Allocation
	live     int // allocations that the program has not freed
	bytes    int // in those
	poolRefs int // allocations that the pool has not got back, and calls that are using it
	closed   bool

	returning sync.WaitGroup // the goroutines that are giving memory back for [Pin.Release]
}

type block struct {
	class  int
	number uintptr
}

// An Allocation is one result of Alloc.
type Allocation struct {
	buf   []byte
	holds atomic.Int32
	pins  map[*Pin]bool
	freed bool // Free has left it to the last pin
}

// New takes over a pool.
func New(p *pool.Pool) *Heap {
	h := &Heap{pool: p, blocks: map[block][]*Allocation{}}
	h.low.Store(^uintptr(0))
	return h
}

// Pool returns the pool behind the heap.
func (h *Heap) Pool() *pool.Pool { return h.pool }

func (a *Allocation) contains(address uintptr) bool {
	return address-element.Address(a.buf) < uintptr(len(a.buf))
}

func (a *Allocation) blocks() []block {
	class := bits.Len(uint(len(a.buf) - 1))
	first, last := element.Address(a.buf)>>class, (element.Address(a.buf)+uintptr(len(a.buf))-1)>>class
	return []block{{class, first}, {class, last}}[:1+last-first]
}

func (h *Heap) findLocked(address uintptr) *Allocation {
	if a := h.recent; a != nil && a.contains(address) {
		return a
	}
	for classes := h.classes; classes != 0; classes &= classes - 1 {
		class := bits.TrailingZeros64(classes)
		for _, a := range h.blocks[block{class, address >> class}] {
			if a.contains(address) {
				h.recent = a
				return a
			}
		}
	}
	return nil
}

// Alloc returns size zeroed bytes. After Close the error is [pool.ErrClosed].
func (h *Heap) Alloc(size int) ([]byte, error) {
	h.mu.Lock()
	closed := h.closed
	if !closed {
		h.poolRefs++
	}
	h.mu.Unlock()
	switch {
	case closed:
		return nil, pool.ErrClosed
	case size < 0:
		return nil, errors.Join(fmt.Errorf("comm: Alloc of %d bytes: the size must not be negative", size), h.releasePool())
	case size == 0:
		return []byte{}, h.releasePool()
	}
	buf, _, err := h.pool.Alloc(size, 64, pool.ReadWrite, 0)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("comm: %w", err), h.releasePool())
	}
	h.file(&Allocation{buf: buf})
	return buf, nil
}

func (h *Heap) file(a *Allocation) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, b := range a.blocks() {
		h.blocks[b] = append(h.blocks[b], a)
		h.classes |= 1 << b.class
	}
	h.peak = max(h.peak, len(h.blocks))
	h.live, h.bytes = h.live+1, h.bytes+len(a.buf)
	h.low.Store(min(h.low.Load(), element.Address(a.buf)))
	h.high.Store(max(h.high.Load(), element.Address(a.buf)+uintptr(len(a.buf))))
}

func (h *Heap) unfileLocked(a *Allocation) {
	for _, b := range a.blocks() {
		h.blocks[b] = slices.DeleteFunc(h.blocks[b], func(other *Allocation) bool { return other == a })
		if len(h.blocks[b]) == 0 {
			delete(h.blocks, b)
		}
	}
	if len(h.blocks) < h.peak/16 { // a map never shrinks by itself
		h.blocks, h.peak = maps.Collect(maps.All(h.blocks)), len(h.blocks)
	}
	h.recent = nil
	h.live, h.bytes = h.live-1, h.bytes-len(a.buf)
}

// Free gives back what Alloc returned, and closes the windows over it.
func (h *Heap) Free(buf []byte) error {
	if cap(buf) == 0 {
		return nil
	}
	h.mu.Lock()
	a := h.findLocked(element.Address(buf))
	if a == nil || element.Address(a.buf) != element.Address(buf) {
		h.mu.Unlock()
		return errors.New("comm: Free of a slice that does not start a live allocation: pass what Alloc returned, once")
	}
	if a.holds.Load() > 0 {
		h.mu.Unlock()
		return errors.New("comm: Free of a buffer that a call or request still uses: Wait for it first")
	}
	h.unfileLocked(a)
	pins := maps.Clone(a.pins)
	h.mu.Unlock()
	for pin := range pins {
		pin.onFree()
	}
	h.mu.Lock()
	pinned := len(a.pins) > 0
	a.freed = true
	h.mu.Unlock()
	if pinned {
		return nil
	}
	return h.giveBack(a)
}

func (h *Heap) giveBack(a *Allocation) error { return errors.Join(h.pool.Free(a.buf), h.releasePool()) }

// releasePool ends one use of the pool. The last after Close closes the pool.
func (h *Heap) releasePool() error {
	h.mu.Lock()
	h.poolRefs--
	last := h.closed && h.poolRefs == 0
	h.mu.Unlock()
	if last {
		return h.pool.Close()
	}
	return nil
}

// Close refuses Alloc from now on. Under pool_debug it reports what was never freed.
func (h *Heap) Close() error {
	h.mu.Lock()
	h.closed = true
	h.poolRefs++
	leaked := h.live > 0
	h.mu.Unlock()
	h.returning.Wait()
	var err error
	if leaked {
		err = h.pool.Leaks()
	}
	return errors.Join(err, h.releasePool())
}

// InUse returns the number of allocations that have not been freed, and their size.
func (h *Heap) InUse() (allocations, bytes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.live, h.bytes
}

// Hold keeps Free from taking the allocation under buf until its Release. It
// returns nil for any other memory.
func (h *Heap) Hold(buf []byte) *Allocation {
	if h.high.Load() != 0 {
		return h.hold(buf)
	}
	return nil
}

func (h *Heap) hold(buf []byte) *Allocation {
	if at := element.Address(buf); len(buf) == 0 || at < h.low.Load() || at >= h.high.Load() {
		return nil
	}
	h.mu.Lock()
	a := h.findLocked(element.Address(buf))
	if a != nil {
		a.holds.Add(1)
	}
	h.mu.Unlock()
	return a
}

// Release ends a hold. It does nothing for nil.
func (a *Allocation) Release() {
	if a != nil {
		a.holds.Add(-1)
	}
}

// A Pin keeps an allocation out of the pool, even after Free.
type Pin struct {
	heap       *Heap
	allocation *Allocation
	onFree     func()
}

// Pin pins the allocation under buf until Release, and has onFree called if it is
// freed meanwhile. It returns nil for any other memory.
func (h *Heap) Pin(buf []byte, onFree func()) *Pin {
	h.mu.Lock()
	defer h.mu.Unlock()
	a := h.findLocked(element.Address(buf))
	if a == nil || len(buf) == 0 {
		return nil
	}
	pin := &Pin{heap: h, allocation: a, onFree: onFree}
	if a.pins == nil {
		a.pins = map[*Pin]bool{}
	}
	a.pins[pin] = true
	return pin
}

// Release ends the pin. It does nothing for nil, or a second time.
//
// Its caller holds up all the rank's messages, and a pool may take long to free memory. So until the
// heap is closed, that is done in the background. Free has returned, so nobody is left to hear of an error.
func (p *Pin) Release() {
	if p == nil {
		return
	}
	h, a := p.heap, p.allocation
	h.mu.Lock()
	last, closed := a.freed && a.pins[p] && len(a.pins) == 1, h.closed
	delete(a.pins, p)
	if last && !closed {
		h.returning.Go(func() { _ = h.giveBack(a) })
	}
	h.mu.Unlock()
	if last && closed {
		_ = h.giveBack(a)
	}
}
