package match

// Receives holds receives that wait for messages. The zero value is empty.
type Receives[T any] struct {
	table[T]
	index index[T]   // by their own patterns, which is kind 0: it adds no wildcards
	count [kinds]int // how many of each kind the index has
	added uint64
}

// Add appends a receive with its pattern. The entry is the item's own, and is in no table.
func (r *Receives[T]) Add(e *Entry[T], item *T, p Pattern) {
	r.added++
	e.order = r.added
	r.push(e, item, p)
}

// Remove takes out a receive that was added.
func (r *Receives[T]) Remove(e *Entry[T]) {
	if e.links[0].next != nil {
		r.count[e.pattern.kind()]--
		r.index.remove(0, e)
	}
	r.unlink(e)
}

func (r *Receives[T]) file(e *Entry[T]) {
	r.count[e.pattern.kind()]++
	r.index.file(0, e)
}

func (r *Receives[T]) fileAll() {
	for e := r.index.unfiled(&r.table); e != nil; e = e.next {
		r.file(e)
	}
}

// Match returns the oldest receive that a message's source and tag match, or nil. The receive stays in
// the table.
//
// The receives in the index are older than any outside it, so it looks there first: under each of the
// four patterns that match the message, skipping the kinds that the index has none of. The oldest of
// those finds wins. If there is none it scans the rest, and files each that it passes over, so that no
// receive is scanned in vain twice.
func (r *Receives[T]) Match(envelope Pattern) *T {
	var oldest *Entry[T]
	for kind := 0; kind < kinds && r.index.last != nil; kind++ {
		if r.count[kind] == 0 {
			continue
		}
		if e := r.index.first(0, envelope|wildcards[kind]); e != nil && (oldest == nil || e.order < oldest.order) {
			oldest = e
		}
	}
	if oldest != nil {
		return oldest.item
	}
	for e := r.index.unfiled(&r.table); e != nil; e = e.next {
		if e.pattern.matches(envelope) {
			return e.item
		}
		r.file(e)
	}
	return nil
}

// First returns the oldest receive with exactly this pattern, or nil.
func (r *Receives[T]) First(p Pattern) *T {
	r.fileAll()
	if e := r.index.first(0, p); e != nil {
		return e.item
	}
	return nil
}

// Firsts returns First for each of the patterns that match a message's source and tag.
func (r *Receives[T]) Firsts(envelope Pattern) (firsts [kinds]*T) {
	for kind := 0; kind < kinds && r.head != nil; kind++ {
		firsts[kind] = r.First(envelope | wildcards[kind])
	}
	return firsts
}

// Next returns the receive that follows one in the table among those with its pattern, or nil.
func (r *Receives[T]) Next(e *Entry[T]) *T {
	if e.next == nil {
		return nil
	}
	r.fileAll()
	return r.index.after(0, e)
}
