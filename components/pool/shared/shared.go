// Package shared is the pool whose memory other processes on this host can map.
// Importing it registers the component "shared".
//
// It carves allocations out of a few segments: sparse, sealed memfds, each twice
// the size of the one before, made when needed and mapped until Close. A peer
// therefore needs one descriptor for many buffers, and [pool.Pool.Locate] tells
// it where each one lies. A page costs nothing until it is touched, and returns
// to the system as soon as no allocation lies on it.
//
// An allocation of a page or more starts on a page boundary and has its pages
// to itself. Smaller ones share pages, but never a cache line.
//
// The parameter pool_shared_size_limit caps the bytes allocated at one time. By
// default that is what the machine could back, since the kernel would accept
// more and kill the process when it touched them. One allocation is under 1 TiB.
//
// Close leaves the contents alone, so peers keep their views. On systems
// without memfds the memory is private, and Locate reports false.
package shared

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

const (
	cacheLine = 64

	// Segment sizes are multiples of segmentUnit, the usual huge page.
	segmentUnit  = 2 << 20
	firstSegment = 64 << 20
	maxSegment   = shm.MaxSegmentSize / segmentUnit * segmentUnit
)

var pageSize = os.Getpagesize()

var sizeLimit = params.Size("pool_shared_size_limit", 0, 0, math.MaxInt,
	"the most bytes that may be allocated at one time; 0 means the memory and swap of this machine or container")

func init() {
	var abilities []registry.Ability
	if runtime.GOOS == "linux" {
		abilities = append(abilities, pool.Locating)
	}
	pool.Register(pool.Component{
		Name:      "shared",
		Priority:  10,
		Help:      "allocates memory that other processes on this host can map",
		Params:    []params.Decl{sizeLimit},
		Abilities: abilities,
		New: func(c pool.Config) (pool.Driver, error) {
			return newDriver(sizeLimit.Get(c.Params)), nil
		},
	})
}

// A driver keeps every free byte zero, so that Alloc touches no memory.
type driver struct {
	newSegment func(name string, size int) (*shm.Segment, error)

	// arenas[:count] are in use. Storing count, under mu, publishes an arena.
	arenas [pool.MaxSegments]*arena
	count  atomic.Int32

	mu       sync.Mutex // guards what follows, and the arenas' free lists
	limit    int        // if the parameter is 0, so is this until the first Alloc asks the machine
	strict   bool       // vm.overcommit_memory was 2 then
	used     int        // the footprints of live allocations
	nextSize int        // of the next segment
}

func newDriver(limit int) *driver {
	return &driver{newSegment: shm.NewSegment, limit: limit, nextSize: firstSegment}
}

// footprint returns the bytes that an allocation takes, and their alignment.
func footprint(size int) (length, align int) {
	if size >= pageSize {
		return shm.RoundUp(size, pageSize), pageSize
	}
	return shm.RoundUp(size, cacheLine), cacheLine
}

func (d *driver) Alloc(size, align int) ([]byte, error) {
	// A mapping starts on a page, so greater alignment may need padding.
	padding := max(align-pageSize, 0)
	if size > maxSegment-padding {
		return nil, fmt.Errorf("%w: one allocation holds at most %d bytes", pool.ErrNoResources, maxSegment-padding)
	}
	length, natural := footprint(size)
	align = max(align, natural)

	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.admit(length); err != nil {
		return nil, err
	}
	for i := 0; ; i++ {
		if i == int(d.count.Load()) {
			if err := d.grow(length + padding); err != nil {
				return nil, err
			}
		}
		if buf, ok := d.arenas[i].take(length, align); ok {
			if err := d.commit(i, buf); err != nil {
				return nil, err
			}
			d.used += length
			return buf[:size:size], nil
		}
	}
}

// commit gives a new allocation its pages at once where the kernel accounts strictly. There a
// page that cannot be had at its first use would raise SIGBUS.
func (d *driver) commit(index int, buf []byte) error {
	a := d.arenas[index]
	if !d.strict || a.segment == nil {
		return nil
	}
	offset := int(address(buf) - a.base)
	err := allocatePages(a.segment, offset, len(buf))
	if err != nil {
		a.free.put(offset, offset+len(buf))
		return fmt.Errorf("%w: the kernel will not commit %d more bytes under vm.overcommit_memory=2: %w", pool.ErrNoResources, len(buf), err)
	}
	return nil
}

// admit checks that length more bytes stay within the limit. Before the first segment it asks the machine.
func (d *driver) admit(length int) error {
	if d.count.Load() == 0 {
		size, strict, err := machineMemory()
		if err != nil {
			return fmt.Errorf("%w: find out how much memory there is: %w", pool.ErrNoResources, err)
		}
		d.limit, d.strict = cmp.Or(d.limit, size), strict
	}
	if length > d.limit-d.used {
		return fmt.Errorf("%w: %d bytes are allocated and the limit is %d; free some, or raise %s if the machine has the memory",
			pool.ErrNoResources, d.used, d.limit, sizeLimit.Name())
	}
	return nil
}

// grow adds an arena of at least need bytes. Where address space or file size
// is limited it settles for less than it would like.
func (d *driver) grow(need int) error {
	n := d.count.Load()
	if n == pool.MaxSegments {
		return fmt.Errorf("%w: none of the %d segments has room; free some memory, or raise RLIMIT_AS and RLIMIT_FSIZE so that segments can be larger",
			pool.ErrNoResources, n)
	}
	need = shm.RoundUp(need, pageSize)
	size := max(d.nextSize, shm.RoundUp(need, segmentUnit))
	for {
		a, err := d.newArena(size)
		if err == nil {
			d.arenas[n] = a
			d.count.Store(n + 1)
			d.nextSize = min(shm.RoundUp(2*size, segmentUnit), maxSegment)
			return nil
		}
		if size == need || !tooLarge(err) {
			return err
		}
		size = max(roundDown(size/2, pageSize), need)
	}
}

func (d *driver) Free(buf []byte) error {
	index, offset, ok := d.find(buf)
	if !ok {
		return pool.ErrNotAllocated
	}
	a := d.arenas[index]
	length, _ := footprint(len(buf))
	large := len(buf) >= pageSize
	if large {
		// The pages are still ours alone, so this slow step needs no lock.
		a.discard(offset, offset+length)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	freeStart, freeEnd := a.free.put(offset, offset+length)
	if !large {
		a.scrub(offset, offset+length, freeStart, freeEnd)
	}
	d.used -= length
	return nil
}

func (d *driver) Locate(buf []byte) (pool.Location, bool) {
	index, offset, ok := d.find(buf)
	if !ok || d.arenas[index].segment == nil {
		return pool.Location{}, false
	}
	return pool.Location{Segment: d.arenas[index].segment, Index: index, Offset: offset}, true
}

// find returns the arena that holds all of buf. It takes no lock.
func (d *driver) find(buf []byte) (index, offset int, ok bool) {
	addr := address(buf)
	for i, a := range d.arenas[:d.count.Load()] {
		// An address below the base wraps round to a huge offset.
		if off := addr - a.base; off < uintptr(len(a.mem)) {
			return i, int(off), len(buf) <= len(a.mem)-int(off)
		}
	}
	return 0, 0, false
}

func (d *driver) Close() error {
	var errs []error
	for _, a := range d.arenas[:d.count.Swap(0)] {
		errs = append(errs, a.close())
	}
	return errors.Join(errs...)
}

// roundDown and roundUp take a unit that is a power of two.
func roundDown(n, unit int) int { return n &^ (unit - 1) }
