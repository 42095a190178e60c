package cache

import (
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
)

// A Table is a registration cache. It keeps things that are slow to make for a range of
// addresses, such as pinned pages or a mapping, so that they can be used again.
//
//	       Add            last Release          Discard
//	none ------> in use <==============> idle ---------> garbage ------> none
//	                |         Hold                          ^     Remove
//	                +---------------------------------------+
//	                 last Release, unless it is Lasting
//
// The table counts references, keeps idle items in order of use, and finds items by range.
// Its owner does the slow work: it makes a value before Add, and undoes it between
// TakeGarbage and Remove. It also supplies the lock, since a Table has none.
//
// An item that starts where the request does is found in constant time, and any other through
// a cache component. If that fails, the table logs one warning and carries on without hits.
type Table[V any] struct {
	// Stats is kept by the table, except that the owner counts Hits, Misses and Evictions.
	Stats Stats

	limits  Limits
	items   []*Item[V] // by id
	freeIDs []int
	starts  startIndex[V] // the published items
	idle    idleQueue[V]
	clock   uint64 // advances with each release
	garbage []*Item[V]

	openIndex func() (*Cache, error) // nil once called
	index     *Cache                 // the published and hidden items; nil if it has failed
	scratch   []Entry
}

// Limits cap what a [Table] holds, in use or not. Zero means no limit.
type Limits struct{ Bytes, Items uint64 }

// Stats describes a registration cache.
type Stats struct {
	// Name says whose cache it is, and Index names its cache component.
	Name, Index string
	// Hits and Misses count the requests that it could serve, and those that it could not.
	// Evictions counts the idle items that it gave up to make room.
	Hits, Misses, Evictions uint64
	// Items and Bytes are what it holds now, in use or not.
	Items, Bytes uint64

	_ struct{}
}

// String returns the figures in one line.
func (s Stats) String() string {
	return fmt.Sprintf("%s: index=%s hits=%d misses=%d evicted=%d bytes_held=%d", s.Name, s.Index, s.Hits, s.Misses, s.Evictions, s.Bytes)
}

// An Item is one value in a [Table].
type Item[V any] struct {
	Range Range
	// Lasting lets the item stay when it is no longer in use.
	Lasting  bool
	state    state
	refs     int32
	position int    // in the idleQueue, from 1; 0 if it is not there
	stamp    uint64 // the clock at its last release
	Value    V

	sameStart   *Item[V] // the next in its bucket of the startIndex
	queuedStamp uint64
	id          int
}

// A state says who can still find an item.
type state uint8

const (
	detached  state = iota // only those who hold it
	hidden                 // Overlapping too
	published              // and Find
	removed
)

// InUse reports whether anybody holds the item.
func (it *Item[V]) InUse() bool { return it.refs > 0 }

// NewTable returns an empty table. It calls openIndex once, when it first needs an index.
func NewTable[V any](name string, limits Limits, openIndex func() (*Cache, error)) *Table[V] {
	return &Table[V]{Stats: Stats{Name: name}, limits: limits, starts: newStartIndex[V](), openIndex: openIndex}
}

// Likeliest returns the published item that Find would try first, or nil. The caller must check that
// it covers r. Unlike Find, this call is short enough to be inlined.
func (t *Table[V]) Likeliest(r Range) *Item[V] { return *t.starts.bucket(r.Start) }

// Find returns a published item that covers r, and that accept does not refuse, or nil.
func (t *Table[V]) Find(r Range, accept func(*Item[V]) bool) *Item[V] {
	for it := *t.starts.bucket(r.Start); it != nil; it = it.sameStart {
		if it.Range.Covers(r) && accept(it) {
			return it
		}
	}
	return t.search(r, accept)
}

// search asks the index. If its one answer will not do, every item that holds r's first byte is tried.
func (t *Table[V]) search(r Range, accept func(*Item[V]) bool) *Item[V] {
	if t.index == nil {
		return nil
	}
	e, found, err := t.index.Cover(r)
	if err == nil && found {
		err = t.verify(e)
	}
	if err != nil {
		t.abandonIndex(err)
		return nil
	}
	if !found {
		return nil
	}
	if it := t.items[e.ID]; it.state == published && accept(it) {
		return it
	}
	for _, it := range t.Overlapping(Range{r.Start, r.Start + 1}) {
		if it.state == published && it.Range.Covers(r) && accept(it) {
			return it
		}
	}
	return nil
}

// Overlapping returns the published and hidden items that share an address with r.
func (t *Table[V]) Overlapping(r Range) (items []*Item[V]) {
	if t.index != nil {
		var err error
		t.scratch, err = t.index.Overlaps(t.scratch[:0], r)
		for i := 0; err == nil && i < len(t.scratch); i++ {
			if err = t.verify(t.scratch[i]); err == nil {
				items = append(items, t.items[t.scratch[i].ID])
			}
		}
		if err == nil {
			return items
		}
		t.abandonIndex(err)
	}
	return slices.DeleteFunc(slices.Collect(t.All()), func(it *Item[V]) bool { return it.state == detached || !it.Range.Overlaps(r) })
}

// All yields every item, garbage included.
func (t *Table[V]) All() iter.Seq[*Item[V]] {
	return func(yield func(*Item[V]) bool) {
		for _, it := range t.items {
			if it != nil && !yield(it) {
				return
			}
		}
	}
}

// Fits reports whether so many more bytes, and so many more items, are within the limits.
func (t *Table[V]) Fits(bytes, items uint64) (bytesFit, itemsFit bool) {
	return t.limits.Bytes == 0 || t.Stats.Bytes+bytes <= t.limits.Bytes, t.limits.Items == 0 || t.Stats.Items+items <= t.limits.Items
}

// Add returns a new item, which nobody can find until Publish. The caller must Hold or
// Discard it. Add ignores the limits.
func (t *Table[V]) Add(r Range, value V) *Item[V] {
	it := &Item[V]{Range: r, Value: value, id: len(t.items)}
	if n := len(t.freeIDs); n > 0 {
		it.id, t.freeIDs = t.freeIDs[n-1], t.freeIDs[:n-1]
		t.items[it.id] = it
	} else {
		t.items = append(t.items, it)
	}
	t.Stats.Items, t.Stats.Bytes = t.Stats.Items+1, t.Stats.Bytes+r.Size()
	t.idle = slices.Grow(t.idle, len(t.items)-len(t.idle)) // so that Release never allocates
	return it
}

// Publish lets Find return a new item.
func (t *Table[V]) Publish(it *Item[V]) {
	if open := t.openIndex; open != nil {
		var err error
		t.openIndex = nil
		t.index, err = open()
		if err != nil {
			t.abandonIndex(err)
		} else {
			t.Stats.Index = t.index.Name()
		}
	}
	it.state = hidden
	if t.index == nil {
		return
	}
	if err := t.index.Insert(it.entry()); err != nil {
		t.abandonIndex(err)
		return
	}
	it.state = published
	t.starts.insert(it)
}

// Hold takes a reference to an item.
func (t *Table[V]) Hold(it *Item[V]) { it.refs++ }

// Release gives a reference back, and reports whether that has made the item garbage.
func (t *Table[V]) Release(it *Item[V]) (garbage bool) {
	it.refs--
	t.clock++
	it.stamp = t.clock
	if it.position > 0 { // only an item that may stay is in the queue
		return false
	}
	return t.settle(it)
}

// settle queues an item that is no longer in use, or discards it if it may not stay.
func (t *Table[V]) settle(it *Item[V]) (garbage bool) {
	switch {
	case it.refs > 0:
	case it.Lasting && it.state == published:
		t.idle.add(it)
	default:
		t.Discard(it)
		return true
	}
	return false
}

// Oldest returns the item that has been idle longest, or nil.
func (t *Table[V]) Oldest() *Item[V] { return t.idle.oldest() }

// Hide keeps Find from returning an item that is in use. Overlapping still does.
func (t *Table[V]) Hide(it *Item[V]) {
	if it.state == published {
		it.state = hidden
		t.starts.delete(it)
		t.idle.remove(it)
	}
}

// Discard makes garbage of an item, at once or at its last Release. It does nothing if the
// item has been removed.
func (t *Table[V]) Discard(it *Item[V]) {
	if it.state == removed {
		return
	}
	t.Hide(it)
	indexed := it.state == hidden && t.index != nil
	it.state = detached
	if it.refs == 0 && it.position != inGarbage {
		it.position, t.garbage = inGarbage, append(t.garbage, it)
	}
	if indexed {
		found, err := t.index.Delete(it.entry())
		if err == nil && !found {
			err = fmt.Errorf("it has lost the entry for %v", it.Range)
		}
		if err != nil {
			t.abandonIndex(err)
		}
	}
}

// inGarbage is the position of an item that has become garbage.
const inGarbage = -1

// HasGarbage reports whether TakeGarbage may return anything.
func (t *Table[V]) HasGarbage() bool { return len(t.garbage) > 0 }

// TakeGarbage returns the garbage that chosen accepts, or all of it if that is nil. The
// caller undoes each value and then calls Remove.
func (t *Table[V]) TakeGarbage(chosen func(*Item[V]) bool) (taken []*Item[V]) {
	t.garbage = slices.DeleteFunc(t.garbage, func(it *Item[V]) bool {
		take := chosen == nil || chosen(it)
		if take {
			taken = append(taken, it)
		}
		return take
	})
	return taken
}

// Remove forgets an item from TakeGarbage.
func (t *Table[V]) Remove(it *Item[V]) {
	it.state, t.items[it.id], t.freeIDs = removed, nil, append(t.freeIDs, it.id)
	t.Stats.Items, t.Stats.Bytes = t.Stats.Items-1, t.Stats.Bytes-it.Range.Size()
}

// Close closes the index and discards every item. With force, that includes those in use,
// which must then not be released.
func (t *Table[V]) Close(force bool) error {
	index := t.index
	t.index, t.openIndex = nil, nil
	for it := range t.All() {
		if force {
			it.refs = 0
		}
		t.Discard(it)
	}
	if index == nil {
		return nil
	}
	return index.Close()
}

func (it *Item[V]) entry() Entry { return Entry{Range: it.Range, ID: uint64(it.id)} }

// verify checks an answer of the index, which may be a third party's or a plugin.
func (t *Table[V]) verify(e Entry) error {
	if e.ID < uint64(len(t.items)) {
		if it := t.items[e.ID]; it != nil && it.Range == e.Range && it.state != detached {
			return nil
		}
	}
	return fmt.Errorf("it returned entry %d for %v, which it should not hold", e.ID, e.Range)
}

// abandonIndex closes an index that has failed. Nothing can be found afterwards, so the idle items
// become garbage at once, and the others at their last Release.
func (t *Table[V]) abandonIndex(err error) {
	if index := t.index; index != nil {
		t.index, err = nil, errors.Join(err, index.Close())
	}
	for it := range t.All() {
		if it.state == published && !it.InUse() {
			t.Discard(it)
		}
		t.Hide(it)
	}
	slog.Warn("gomca: the index of a registration cache has failed, so nothing is cached from now on", "cache", t.Stats.Name, "error", err)
}
