package attach

import (
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/shm"
)

// Everything in this file runs under Cache.mu. The index only suggests IDs:
// what a mapping holds is read from the mapping, so no answer can be stale.

// bind admits a request for seg under index.
func (c *Cache) bind(seg *shm.Segment, index int) error {
	if c.closed {
		return ErrClosed
	}
	if c.segments[index] != seg {
		c.rebind(seg, index)
	}
	return nil
}

// rebind forgets the mappings of whatever segment index named before.
func (c *Cache) rebind(seg *shm.Segment, index int) {
	c.segments[index] = seg
	readOnly, writable := spaceOf(index, false), spaceOf(index, true)
	c.unpersist(readOnly)
	c.unpersist(writable)
	for _, m := range c.byID {
		if space, _, _ := locate(m.entry.Range); space == readOnly || space == writable {
			c.remove(m)
		}
	}
}

func (c *Cache) unpersist(space int) {
	if m := c.persistent[space]; m != nil {
		c.persistent[space] = nil
		m.drop()
	}
}

// find returns a mapping that covers want, now the newest, or nil.
func (c *Cache) find(want cache.Range) *Mapping {
	if m := c.persistent[want.Start>>spaceBits]; m != nil {
		return m
	}
	if c.index == nil {
		return nil
	}
	e, found, err := c.index.Cover(want)
	if err == nil && !found {
		return nil
	}
	m := c.lookUp(e)
	if err != nil || m == nil {
		_ = c.dropIndex()
		return nil
	}
	m.unlink()
	m.linkAfter(&c.lru)
	return m
}

// lookUp returns the mapping of an entry, or nil if the index made it up.
func (c *Cache) lookUp(e cache.Entry) *Mapping {
	if m := c.byID[e.ID]; m != nil && m.entry == e {
		return m
	}
	return nil
}

// miss maps want, and caches the mapping if the caps allow. It returns the
// mapping in use. If mapping fails, nothing has left the cache.
func (c *Cache) miss(seg *shm.Segment, want cache.Range, writable bool) (*Mapping, error) {
	if open := c.openIndex; open != nil {
		c.openIndex = nil
		if index, err := open(); err == nil {
			c.index = index
		}
	}
	space, start, end := locate(want)
	r := addresses(space, start&^(c.align-1), min((end+c.align-1)&^(c.align-1), seg.Size()))
	var replaced []cache.Entry
	cacheable := c.maxCount > 0 && size(r) <= c.maxBytes
	if cacheable {
		replaced = c.overlapping(r)
		// A union too big for the cache gives way to the request alone.
		if whole := union(r, replaced); size(whole) <= c.maxBytes {
			r = whole
		}
	}
	m, err := newMapping(seg, r, writable)
	if err != nil {
		return nil, err
	}
	c.stats.Misses++
	for _, e := range replaced {
		if old := c.lookUp(e); old != nil {
			if !r.Covers(e.Range) {
				c.stats.Evicted++
			}
			c.remove(old)
		}
	}
	if cacheable {
		c.add(m)
	}
	return m, nil
}

// overlapping returns the entries that overlap r, valid until its next call.
func (c *Cache) overlapping(r cache.Range) []cache.Entry {
	if c.index == nil {
		return nil
	}
	var err error
	c.scratch, err = c.index.Overlaps(c.scratch[:0], r)
	sound := err == nil
	for _, e := range c.scratch {
		sound = sound && c.lookUp(e) != nil
	}
	if !sound {
		_ = c.dropIndex()
		return nil
	}
	return c.scratch
}

func union(r cache.Range, entries []cache.Entry) cache.Range {
	for _, e := range entries {
		r.Start, r.End = min(r.Start, e.Range.Start), max(r.End, e.Range.End)
	}
	return r
}

// add caches m, which alone fits the caps, evicting others to make room.
func (c *Cache) add(m *Mapping) {
	for c.stats.Count >= c.maxCount || len(m.mem) > c.maxBytes-c.stats.Bytes {
		c.stats.Evicted++
		c.remove(c.lru.prev)
	}
	if c.index == nil {
		return
	}
	c.lastID++
	m.entry.ID = c.lastID
	if err := c.index.Insert(m.entry); err != nil {
		_ = c.dropIndex()
		return
	}
	m.keep()
	m.linkAfter(&c.lru)
	c.byID[m.entry.ID] = m
	c.stats.Count++
	c.stats.Bytes += len(m.mem)
}

// remove takes m out of the index and the cache.
func (c *Cache) remove(m *Mapping) {
	c.forget(m)
	if found, err := c.index.Delete(m.entry); err != nil || !found {
		_ = c.dropIndex()
	}
}

func (c *Cache) forget(m *Mapping) {
	m.unlink()
	delete(c.byID, m.entry.ID)
	c.stats.Count--
	c.stats.Bytes -= len(m.mem)
	m.drop()
}

// dropIndex closes the index and forgets every mapping found through it. After
// a failure the error of closing adds nothing, and requests go on uncached.
func (c *Cache) dropIndex() error {
	for _, m := range c.byID {
		c.forget(m)
	}
	index := c.index
	if index == nil {
		return nil
	}
	c.index = nil
	return index.Close()
}
