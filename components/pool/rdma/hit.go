package rdma

// This file is the hit path: pages, then startIndex, then entry, then reference.
// It takes only mu, allocates nothing, and touches no entry but the one it finds.

import (
	"fmt"
	"runtime"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
)

// A reference is the pool's side of one pool.Registration.
type reference struct {
	buffer     *byte   // keeps a buffer on the Go heap alive
	generation uint64  // advances on release
	entry      entryID // 0 while unused
	next       uint32  // in the list of unused references
	whole      bool    // it counts in entry.whole
}

var (
	errReleased   = fmt.Errorf("%w: it has been given back already", pool.ErrNotRegistered)
	errReferences = fmt.Errorf("%w: %d references are held, the most that a pool can count; deregister some", pool.ErrNoResources, maxReferences)
)

func (d *driver) Register(buf []byte, access pool.Access, flags pool.Flags) (pool.Registration, error) {
	pages := pagesOf(buf)
	if flags == 0 {
		d.mu.Lock()
		if len(d.garbage) == 0 && d.canRefer() {
			// The usual hit, with no call: lookup and refer for an entry that is in
			// its home slot and needs nobody to vouch for it.
			id, slot := d.starts.slots[d.starts.home(hashOf(pages.Start))].id, d.freeRef
			if e := &d.entries[id]; id != 0 && slot != 0 && e.voucher != byObject && e.voucher != byReference && e.serves(pages, access) {
				ref := &d.refs[slot]
				d.freeRef, ref.entry = ref.next, id
				e.refs++
				d.stats.Hits++
				r := pool.NewRegistration(e.handle, slot, ref.generation)
				d.mu.Unlock()
				return r, nil
			}
			if id := d.lookup(pages, access); id != 0 {
				d.stats.Hits++
				r := d.refer(id, &buf[0], pages)
				d.mu.Unlock()
				return r, nil
			}
		}
		d.mu.Unlock()
	}
	return d.registerSlowly(request{&buf[0], pages, access, flags})
}

func (d *driver) Find(buf []byte, access pool.Access) (pool.Registration, bool) {
	pages := pagesOf(buf)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.canRefer() {
		if id := d.lookup(pages, access); id != 0 {
			d.stats.Found++
			return d.refer(id, &buf[0], pages), true
		}
	}
	if !d.closed {
		d.stats.NotFound++
	}
	return pool.Registration{}, false
}

// canRefer reports whether the pool is open and has a reference to spare.
func (d *driver) canRefer() bool {
	return !d.closed && (d.freeRef != 0 || len(d.refs) <= maxReferences)
}

// lookup returns a valid entry that serves the request, or 0.
func (d *driver) lookup(pages cache.Range, access pool.Access) entryID {
	x, hash := &d.starts, hashOf(pages.Start)
	for i := x.home(hash); x.slots[i].id != 0; i = x.next(i) {
		if s := x.slots[i]; s.hash == hash {
			if e := &d.entries[s.id]; e.serves(pages, access) && !e.collected() {
				return s.id
			}
		}
	}
	return d.search(pages, access)
}

// refer makes a reference to an entry for the buffer that starts at first.
func (d *driver) refer(id entryID, first *byte, pages cache.Range) pool.Registration {
	if d.freeRef == 0 {
		d.freeRef = uint32(len(d.refs))
		d.refs = append(d.refs, reference{})
	}
	slot := d.freeRef
	ref, e := &d.refs[slot], &d.entries[id]
	d.freeRef, ref.entry = ref.next, id
	e.refs++
	switch {
	case e.voucher == byObject:
		ref.buffer = first
	case e.voucher == byReference && pages == e.pages:
		ref.whole = true
		e.whole++
	}
	return pool.NewRegistration(e.handle, slot, ref.generation)
}

func (d *driver) Deregister(r pool.Registration) error {
	slot, generation := r.ID()
	d.mu.Lock()
	if uint64(slot) >= uint64(len(d.refs)) || d.closed || d.refs[slot].generation != generation || d.refs[slot].entry == 0 {
		err := errReleased
		if d.closed {
			err = pool.ErrClosed
		}
		d.mu.Unlock()
		return err
	}
	ref := &d.refs[slot]
	id, buffer := ref.entry, ref.buffer
	ref.generation++
	ref.buffer, ref.entry, ref.next, d.freeRef = nil, 0, d.freeRef, slot

	e := &d.entries[id]
	e.refs--
	if ref.whole {
		ref.whole = false
		if e.whole--; e.whole == 0 {
			d.retire(id) // the pages that other references do not cover may now go away
		}
	}
	switch {
	case e.refs > 0:
	case e.lasting && e.state == cached:
		d.clock++
		e.stamp = d.clock
		if !e.queued {
			d.idle.push(id)
		}
	default:
		key := d.discard(id)
		d.mu.Unlock()
		err := d.unpinNow(func(id entryID) bool { return d.key(id) == key })
		runtime.KeepAlive(buffer)
		return err
	}
	d.mu.Unlock()
	return nil
}
