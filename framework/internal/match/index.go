package match

// An Entry is the field by which an item sits in one table.
type Entry[T any] struct {
	item       *T // nil unless it is in a table
	pattern    Pattern
	order      uint64 // of a receive: the older of two has the lower number
	prev, next *Entry[T]
	links      [anyBoth]link[T] // for the index of each kind
}

// Filed reports whether the item is in a table, whether or not an index has it.
func (e *Entry[T]) Filed() bool { return e.item != nil }

// Pattern returns what the item was last added with.
func (e *Entry[T]) Pattern() Pattern { return e.pattern }

// A link is an entry's place in one index.
type link[T any] struct {
	prev, next *Entry[T] // the ring of entries with its key; nil unless it is filed
	chain      *Entry[T] // the first entry of the bucket's next key; kept in first entries only
}

// A table is the list of all entries, oldest first.
type table[T any] struct{ head, tail *Entry[T] }

// Empty reports whether the table has no item.
func (t *table[T]) Empty() bool { return t.head == nil }

// Items returns a snapshot of the items, oldest first.
func (t *table[T]) Items() (items []*T) {
	for e := t.head; e != nil; e = e.next {
		items = append(items, e.item)
	}
	return items
}

func (t *table[T]) push(e *Entry[T], item *T, p Pattern) {
	e.item, e.pattern, e.prev = item, p, t.tail
	if t.tail == nil {
		t.head = e
	} else {
		t.tail.next = e
	}
	t.tail = e
}

func (t *table[T]) unlink(e *Entry[T]) {
	if e.prev == nil {
		t.head = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		t.tail = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.item, e.prev, e.next = nil, nil, nil
}

// An index is a hash table over the oldest entries of a table: those up to last, which are said to be
// filed. Entries with one key form a ring, oldest first. A bucket chains the first entries of its keys:
//
//	bucket -> key A: 1st -> key B: 1st -> nil
//	           |             |
//	          2nd, 3rd      2nd
//
// An entry's key is its pattern with the wildcards of a kind, which each method is told. The kind also
// picks the entry's link, so an entry can be in one index of each kind.
//
// An index allocates only to resize, and it shrinks again after a peak. The zero value is empty.
type index[T any] struct {
	last    *Entry[T] // the newest entry that is filed; so are all before it
	buckets []*Entry[T]
	keys    int
}

const minBuckets = 64

// unfiled returns the oldest entry of a table that the index lacks, or nil.
func (x *index[T]) unfiled(t *table[T]) *Entry[T] {
	if x.last == nil {
		return t.head
	}
	return x.last.next
}

// slot returns the pointer to the first entry of a key: a bucket, or the chain field of the key before.
// If the key is absent, that is the nil at the end of its bucket's chain. There must be buckets.
func (x *index[T]) slot(kind int, key Pattern) **Entry[T] {
	hash := (key ^ key>>19) * 0x9e3779b97f4a7c15 >> 32
	slot := &x.buckets[int(hash)&(len(x.buckets)-1)]
	for *slot != nil && (*slot).pattern|wildcards[kind] != key {
		slot = &(*slot).links[kind].chain
	}
	return slot
}

// first returns the oldest entry with a key, or nil.
func (x *index[T]) first(kind int, key Pattern) *Entry[T] {
	if x.keys == 0 {
		return nil
	}
	return *x.slot(kind, key)
}

// file adds the entry that unfiled has returned. That is newer than all in the index, so it goes at the
// end of its key's ring, or starts a ring. The buckets double when there are two keys for each.
func (x *index[T]) file(kind int, e *Entry[T]) {
	if x.keys == 2*len(x.buckets) {
		x.resize(kind, max(minBuckets, x.keys))
	}
	x.last = e
	slot, l := x.slot(kind, e.pattern|wildcards[kind]), &e.links[kind]
	if first := *slot; first != nil {
		l.prev, l.next = first.links[kind].prev, first
		l.prev.links[kind].next, first.links[kind].prev = e, e
		return
	}
	*l, *slot = link[T]{prev: e, next: e}, e
	x.keys++
}

// remove takes out an entry that is filed, and is still in its table's list. If it was alone in its ring,
// the key leaves the bucket's chain. If it was the first of several, the second takes its place there.
func (x *index[T]) remove(kind int, e *Entry[T]) {
	if x.last == e {
		x.last = e.prev
	}
	slot, l := x.slot(kind, e.pattern|wildcards[kind]), &e.links[kind]
	l.prev.links[kind].next, l.next.links[kind].prev = l.next, l.prev
	switch {
	case l.next == e:
		*slot = l.chain
		x.keys--
	case *slot == e:
		*slot, l.next.links[kind].chain = l.next, l.chain
	}
	*l = link[T]{}
	if len(x.buckets) > 4*minBuckets && x.keys < len(x.buckets)/8 {
		x.resize(kind, len(x.buckets)/4)
	}
}

// after returns the item that follows a filed entry among those with its key, or nil.
func (x *index[T]) after(kind int, e *Entry[T]) *T {
	if next := e.links[kind].next; next != x.first(kind, e.pattern|wildcards[kind]) {
		return next.item
	}
	return nil
}

// resize moves the first entry of each key to a new array of buckets. The rings go with them unchanged.
func (x *index[T]) resize(kind, buckets int) {
	old := x.buckets
	x.buckets = make([]*Entry[T], buckets)
	for _, first := range old {
		for first != nil {
			next := first.links[kind].chain
			first.links[kind].chain = nil
			*x.slot(kind, first.pattern|wildcards[kind]) = first
			first = next
		}
	}
}
