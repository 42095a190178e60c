package match

import "math/bits"

// Receives holds receives that wait for messages. The zero value is empty.
type Receives[T any] struct {
	queue queue[T]
	index Index[T]
	count [kinds]int // of the indexed ones
	used  uint       // a bit for each kind whose count is not 0
}

// Empty reports whether there is no receive.
func (r *Receives[T]) Empty() bool { return r.queue.head == nil && r.used == 0 }

// Add files a receive.
func (r *Receives[T]) Add(n *Node[T], item *T, p Pattern, order uint64) {
	if order >= r.queue.newest {
		r.queue.push(n, item, p, order)
		return
	}
	r.indexAll()
	r.insert(n, item, p, order)
}

func (r *Receives[T]) insert(n *Node[T], item *T, p Pattern, order uint64) {
	kind := p.kind()
	r.count[kind]++
	r.used |= 1 << kind
	r.index.Insert(n, item, uint64(p), order)
}

func (r *Receives[T]) indexHead() {
	n := r.queue.pop()
	r.insert(n, n.item, Pattern(n.key), n.order)
}

func (r *Receives[T]) indexAll() {
	for r.queue.head != nil {
		r.indexHead()
	}
}

// Remove takes out a receive that was added.
func (r *Receives[T]) Remove(n *Node[T]) {
	if r.queue.head == n {
		r.queue.pop()
		return
	}
	if head := r.queue.head; head != nil && head.order <= n.order { // it is queued
		r.indexAll()
	}
	r.unlink(r.index.slot(n.key), n)
}

func (r *Receives[T]) unlink(slot **Node[T], n *Node[T]) {
	kind := Pattern(n.key).kind()
	if r.count[kind]--; r.count[kind] == 0 {
		r.used &^= 1 << kind
	}
	r.index.unlink(slot, n)
}

// Match returns the oldest receive that a message's source and tag match, or nil.
func (r *Receives[T]) Match(message Pattern) *T {
	if slot := r.oldestIndexed(message, r.used); slot != nil {
		return (*slot).item
	}
	if r.seek(message) {
		return r.queue.head.item
	}
	return nil
}

// First returns the oldest receive if none has been passed over, and otherwise nil.
func (r *Receives[T]) First() *T {
	if r.used != 0 || r.queue.head == nil {
		return nil
	}
	return r.queue.head.item
}

// RemoveFirst takes out the receive that First has returned.
func (r *Receives[T]) RemoveFirst() { r.queue.pop() }

// Push is Add for a receive whose order is the highest so far.
func (r *Receives[T]) Push(n *Node[T], item *T, p Pattern, order uint64) {
	r.queue.push(n, item, p, order)
}

// Take is Match and Remove.
func (r *Receives[T]) Take(message Pattern) *T {
	if r.used != 0 {
		if slot := r.oldestIndexed(message, r.used); slot != nil {
			n := *slot
			r.unlink(slot, n)
			return n.item
		}
	}
	if r.queue.head != nil && r.seek(message) {
		return r.queue.pop().item
	}
	return nil
}

// seek indexes queued receives until the first matches, and reports whether one does.
func (r *Receives[T]) seek(message Pattern) bool {
	for r.queue.head != nil && !Pattern(r.queue.head.key).Matches(message) {
		r.indexHead()
	}
	return r.queue.head != nil
}

// MatchTagged is Match among the receives that name a tag.
func (r *Receives[T]) MatchTagged(message Pattern) *T {
	r.indexAll()
	if slot := r.oldestIndexed(message, r.used&(1|1<<anySource)); slot != nil {
		return (*slot).item
	}
	return nil
}

// oldestIndexed returns the slot of the oldest matching receive among some kinds, or nil.
func (r *Receives[T]) oldestIndexed(message Pattern, among uint) (oldest **Node[T]) {
	for ; among != 0; among &= among - 1 {
		slot := r.index.slot(uint64(message | wildcards[bits.TrailingZeros(among)%kinds]))
		if *slot != nil && (oldest == nil || (*slot).order < (*oldest).order) {
			oldest = slot
		}
	}
	return oldest
}

// Has reports whether a receive has exactly this pattern.
func (r *Receives[T]) Has(p Pattern) bool {
	r.indexAll()
	return r.index.first(uint64(p)) != nil
}

// HasAnySource reports whether a receive is for any source.
func (r *Receives[T]) HasAnySource() bool {
	r.indexAll()
	return r.used>>anySource != 0
}

// Items returns a snapshot of the receives, oldest first.
func (r *Receives[T]) Items() []*T {
	r.indexAll()
	return r.index.Items()
}
