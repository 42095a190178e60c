package rdma

// This file holds the ways in which the pool learns that pages are going away.

import (
	"fmt"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
)

func (d *driver) ReleaseMemory(buf []byte) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return pool.ErrClosed
	}
	return d.invalidate(pagesOf(buf))
}

// invalidate detaches every entry that overlaps pages, and the one in flight.
// The caller holds mu.
func (d *driver) invalidate(pages cache.Range) error {
	busy := 0
	if f := &d.flight; size(f.pages) > 0 && !f.released && f.pages.Overlaps(pages) {
		f.released = true
		busy++
	}
	for _, c := range d.overlaps(pages) {
		id := entryID(c.ID)
		if d.entries[id].refs > 0 {
			busy++
		}
		d.detach(id)
	}
	if busy > 0 {
		return fmt.Errorf("%w: %d on the pages %v, which stay pinned until the last Deregister", pool.ErrBusy, busy, pages)
	}
	return nil
}

// ownerCollected runs some time after an entry's object has been collected. It
// only tidies up: lookups have been refusing the entry since then.
func (d *driver) ownerCollected(key entryKey) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed || d.key(key.id) != key {
		return
	}
	if d.entries[key.id].refs > 0 {
		d.retire(key.id) // a neighbour is using it
		return
	}
	d.detach(key.id)
	if !d.reaping {
		d.reaping = true
		go d.reap() // the registrar may be slow, and other cleanups are waiting
	}
}

func (d *driver) reap() {
	d.pinning.Lock()
	defer d.pinning.Unlock()
	d.mu.Lock()
	d.reaping = false
	d.mu.Unlock()
	logUnpin(d.unpinGarbage(func(id entryID) bool { return d.entries[id].collected() }))
}
