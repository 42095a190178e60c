package rdma

// This file is the path of a hit. It takes only mu, and allocates nothing.

import (
	"fmt"
	"runtime"
	"weak"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
)

// An entry is one registration.
type entry = cache.Item[pinned]

type pinned struct {
	handle   any // the registrar's
	access   pool.Access
	validity validity
	whole    uint32 // the references that cover all its pages
	owner    weak.Pointer[byte]
	cleanup  runtime.Cleanup
}

// A validity says for how long an entry's addresses are sure to map its pages.
type validity uint8

const (
	untilReleased   validity = iota // by Free or ReleaseMemory, which for a global variable never come
	untilCollected                  // while the owner has not been collected
	whileReferenced                 // while whole is not zero
)

// collected reports whether the object that keeps an entry valid is gone. The weak pointer
// is cleared before the object's memory is reused or scavenged; a cleanup may run long after.
func collected(e *entry) bool {
	return e.Value.validity == untilCollected && e.Value.owner.Value() == nil
}

// A reference is the pool's side of one pool.Registration.
type reference struct {
	entry      *entry // nil while unused
	buffer     *byte  // keeps a buffer on the Go heap alive
	generation uint64 // advances on release
	next       uint32 // in the list of unused references
	whole      bool   // it counts in its entry's whole
}

var (
	errReleased   = fmt.Errorf("%w: it has been given back already", pool.ErrNotRegistered)
	errReferences = fmt.Errorf("%w: %d references are held, the most that a pool can count; deregister some", pool.ErrNoResources, maxReferences)
)

func (d *driver) Register(buf []byte, access pool.Access, flags pool.Flags) (pool.Registration, error) {
	pages := pagesOf(buf)
	d.mu.Lock()
	// The usual hit makes no further call.
	if e, slot := d.table.Likeliest(pages), d.freeRef; e != nil && slot != 0 && flags == 0 && !d.table.HasGarbage() &&
		e.Value.validity == untilReleased && e.Range.Covers(pages) && e.Value.access&access == access {
		ref := &d.refs[slot]
		d.freeRef, ref.entry = ref.next, e
		d.table.Hold(e)
		d.table.Stats.Hits++
		r := pool.NewRegistration(e.Value.handle, slot, ref.generation)
		d.mu.Unlock()
		return r, nil
	}
	if flags == 0 && !d.table.HasGarbage() && d.canRefer() {
		if e := d.lookup(pages, access); e != nil {
			d.table.Stats.Hits++
			r := d.refer(e, &buf[0], pages)
			d.mu.Unlock()
			return r, nil
		}
	}
	d.mu.Unlock()
	return d.registerSlowly(request{buf, pages, access, flags})
}

func (d *driver) Find(buf []byte, access pool.Access) (pool.Registration, bool) {
	pages := pagesOf(buf)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.canRefer() {
		if e := d.lookup(pages, access); e != nil {
			d.found++
			return d.refer(e, &buf[0], pages), true
		}
	}
	if !d.closed {
		d.notFound++
	}
	return pool.Registration{}, false
}

// canRefer reports whether the pool is open and has a reference to spare.
func (d *driver) canRefer() bool {
	return !d.closed && (d.freeRef != 0 || len(d.refs) <= maxReferences)
}

// lookup returns a valid entry that serves the request, or nil.
func (d *driver) lookup(pages cache.Range, access pool.Access) *entry {
	return d.table.Find(pages, func(e *entry) bool { return e.Value.access&access == access && !collected(e) })
}

// refer makes a reference to an entry for the buffer that starts at first.
func (d *driver) refer(e *entry, first *byte, pages cache.Range) pool.Registration {
	if d.freeRef == 0 {
		d.freeRef = uint32(len(d.refs))
		d.refs = append(d.refs, reference{})
	}
	slot := d.freeRef
	ref := &d.refs[slot]
	d.freeRef, ref.entry = ref.next, e
	d.table.Hold(e)
	switch {
	case e.Value.validity == untilCollected:
		ref.buffer = first
	case e.Value.validity == whileReferenced && pages == e.Range:
		ref.whole = true
		e.Value.whole++
	}
	return pool.NewRegistration(e.Value.handle, slot, ref.generation)
}

func (d *driver) Deregister(r pool.Registration) error {
	slot, generation := r.ID()
	d.mu.Lock()
	if uint64(slot) >= uint64(len(d.refs)) || d.refs[slot].generation != generation || d.refs[slot].entry == nil {
		err := errReleased
		if d.closed {
			err = pool.ErrClosed
		}
		d.mu.Unlock()
		return err
	}
	ref := &d.refs[slot]
	e, buffer := ref.entry, ref.buffer
	if ref.whole {
		e.Value.whole--
		if e.Value.whole == 0 {
			d.table.Hide(e) // the pages that other references do not cover may now go away
		}
	}
	ref.entry, ref.buffer, ref.whole = nil, nil, false
	ref.generation, ref.next, d.freeRef = generation+1, d.freeRef, slot
	garbage := d.table.Release(e)
	d.mu.Unlock()
	if !garbage {
		return nil
	}
	err := d.unpinNow(func(other *entry) bool { return other == e })
	runtime.KeepAlive(buffer)
	return err
}
