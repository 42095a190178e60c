package rdma

import (
	"cmp"
	"errors"
	"slices"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
)

// Alloc gives each allocation a mapping of its own, so that no registration of
// one exposes another to the device, and Free invalidates nobody else's.
func (d *driver) Alloc(size, align int) ([]byte, error) {
	m, buf, err := newMapping(size, align)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	i, _ := d.findMapping(m.pages.Start)
	d.mappings = slices.Insert(d.mappings, i, m)
	return buf, nil
}

// Free unpins before it unmaps, so that the registrar sees the pages it pinned.
func (d *driver) Free(buf []byte) error {
	d.mu.Lock()
	i, ok := d.findMapping(pagesOf(buf).Start)
	if !ok {
		d.mu.Unlock()
		return pool.ErrNotAllocated
	}
	m := d.mappings[i]
	d.mappings = slices.Delete(d.mappings, i, i+1)
	errBusy := d.invalidate(m.pages)
	d.mu.Unlock()

	errUnpin := d.unpinNow(func(e *entry) bool { return e.Range.Overlaps(m.pages) })
	return errors.Join(errBusy, errUnpin, m.unmap())
}

// findMapping returns where the mapping that begins at start is, or would be.
func (d *driver) findMapping(start uint64) (int, bool) {
	return slices.BinarySearchFunc(d.mappings, start, func(m mapping, start uint64) int {
		return cmp.Compare(m.pages.Start, start)
	})
}

// allocated reports whether pages lie within one live allocation.
func (d *driver) allocated(pages cache.Range) bool {
	i, ok := d.findMapping(pages.Start)
	if !ok {
		i--
	}
	return i >= 0 && d.mappings[i].pages.Covers(pages)
}
