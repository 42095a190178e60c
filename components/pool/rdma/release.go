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

// invalidate detaches every entry that overlaps pages, and the one being pinned.
// The caller holds mu.
func (d *driver) invalidate(pages cache.Range) error {
	busy := 0
	if f := &d.pending; f.pages.Size() > 0 && !f.released && f.pages.Overlaps(pages) {
		f.released = true
		busy++
	}
	for _, e := range d.table.Overlapping(pages) {
		d.table.Discard(e)
		if e.InUse() {
			busy++
		}
	}
	if busy > 0 {
		return fmt.Errorf("%w: %d on the pages %v, which stay pinned until the last Deregister", pool.ErrBusy, busy, pages)
	}
	return nil
}

// ownerCollected runs some time after an entry's object has been collected. It
// only tidies up: lookups have been refusing the entry since then.
func (d *driver) ownerCollected(e *entry) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if e.InUse() {
		d.table.Hide(e) // a neighbour is using it
		return
	}
	d.table.Discard(e)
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
	logUnpin(d.unpinGarbage(collected))
}

func (d *driver) isWatched(buf []byte) bool {
	if d.watched == nil {
		return false
	}
	_, ok := d.watched.Locate(buf)
	return ok
}

// onWatchedFree unpins an allocation that the watched pool is about to free. An entry
// that is in use is a neighbour's on the same page, which therefore stays.
func (d *driver) onWatchedFree(buf []byte) {
	_ = d.ReleaseMemory(buf)
	logUnpin(d.unpinNow(nil))
}
