package rdma

// This file moves entries in and out of the indexes. All of it runs under mu.

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
)

func (d *driver) indexEntry(id entryID) cache.Entry {
	return cache.Entry{Range: d.entries[id].pages, ID: uint64(id)}
}

// publish lets requests find a new, busy entry.
func (d *driver) publish(id entryID) {
	e := &d.entries[id]
	e.state = retired
	if d.index == nil {
		return
	}
	if err := d.index.Insert(d.indexEntry(id)); err != nil {
		d.abandonIndex(err)
		return
	}
	e.state = cached
	d.starts.insert(e.pages.Start, id)
}

// retire hides an entry from requests.
func (d *driver) retire(id entryID) {
	e := &d.entries[id]
	if e.state != cached {
		return
	}
	e.state = retired
	d.starts.delete(e.pages.Start, id)
	if e.queued {
		d.idle.remove(id)
	}
}

// detach takes an entry out of every index. If it is idle it becomes garbage.
func (d *driver) detach(id entryID) {
	e := &d.entries[id]
	if e.state == detached {
		return
	}
	d.retire(id)
	e.state = detached
	if e.refs == 0 {
		d.garbage = append(d.garbage, id)
	}
	if d.index == nil {
		return
	}
	found, err := d.index.Delete(d.indexEntry(id))
	if err == nil && !found {
		err = fmt.Errorf("it has lost the entry for %v", e.pages)
	}
	if err != nil {
		d.abandonIndex(err)
	}
}

// discard makes garbage of an entry that has no reference and is not garbage yet.
func (d *driver) discard(id entryID) entryKey {
	if d.entries[id].state == detached {
		d.garbage = append(d.garbage, id)
	} else {
		d.detach(id)
	}
	return d.key(id)
}

// search is lookup for the requests that the startIndex cannot answer.
func (d *driver) search(pages cache.Range, access pool.Access) entryID {
	if d.index == nil {
		return 0
	}
	usable := func(id entryID) bool {
		e := &d.entries[id]
		if e.state == cached && e.collected() {
			d.detach(id)
		}
		return e.state == cached && e.serves(pages, access)
	}
	found, ok, err := d.index.Cover(pages)
	if err == nil && ok {
		err = d.verify(found)
	}
	switch {
	case err != nil:
		d.abandonIndex(err)
		return 0
	case !ok:
		return 0
	case usable(entryID(found.ID)):
		return entryID(found.ID)
	}
	for _, c := range d.overlaps(cache.Range{Start: pages.Start, End: pages.Start + 1}) {
		if usable(entryID(c.ID)) {
			return entryID(c.ID)
		}
	}
	return 0
}

// overlaps returns the cached and retired entries that overlap pages, whether
// or not the cache works. The result is good until the next call.
func (d *driver) overlaps(pages cache.Range) []cache.Entry {
	if d.index != nil {
		var err error
		d.scratch, err = d.index.Overlaps(d.scratch[:0], pages)
		for i := 0; err == nil && i < len(d.scratch); i++ {
			err = d.verify(d.scratch[i])
		}
		if err == nil {
			return d.scratch
		}
		d.abandonIndex(err)
	}
	d.scratch = d.scratch[:0]
	for id := range d.all() {
		if e := &d.entries[id]; e.state != detached && e.pages.Overlaps(pages) {
			d.scratch = append(d.scratch, d.indexEntry(id))
		}
	}
	return d.scratch
}

// verify checks an answer of the cache against the table.
func (d *driver) verify(c cache.Entry) error {
	if c.ID < uint64(len(d.entries)) {
		if e := &d.entries[c.ID]; e.pages == c.Range && (e.state == cached || e.state == retired) {
			return nil
		}
	}
	return fmt.Errorf("it returned entry %d for %v, which it should not hold", c.ID, c.Range)
}

// abandonIndex carries on without a cache that has failed: nothing hits again,
// and every entry is unpinned once it is out of use.
func (d *driver) abandonIndex(cause error) {
	index := d.index
	d.index = nil
	for id := range d.all() {
		switch e := &d.entries[id]; {
		case e.state != cached:
		case e.refs == 0:
			d.detach(id)
		default:
			d.retire(id)
		}
	}
	slog.Warn("gomca: pool rdma: the cache has failed, so every request now pins afresh",
		"cache", index.Name(), "error", errors.Join(cause, index.Close()))
}
