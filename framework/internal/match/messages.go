package match

// An Entry is the field by which a message sits in [Messages].
type Entry[T any] struct {
	// The node for the kind that matches all is also the one for the queue.
	nodes    [kinds]Node[Entry[T]]
	envelope Pattern // the message's own source and tag
	item     *T
}

// Filed reports whether the message is in a table.
func (e *Entry[T]) Filed() bool { return e.nodes[anyBoth].filed }

// Messages holds messages that wait for receives. The zero value is empty.
type Messages[T any] struct {
	queue queue[Entry[T]]
	// An indexed message is filed under the pattern that matches all. It is filed under
	// the other kinds from the first time that one of that kind is looked up.
	index [kinds]Index[Entry[T]]
	asked [anyBoth]bool
}

// Empty reports whether there is no message.
func (m *Messages[T]) Empty() bool { return m.queue.head == nil && m.index[anyBoth].Empty() }

// Add files a message by its source and tag.
func (m *Messages[T]) Add(e *Entry[T], item *T, envelope Pattern, order uint64) {
	e.envelope, e.item = envelope, item
	if order >= m.queue.newest {
		m.queue.push(&e.nodes[anyBoth], e, envelope, order)
		return
	}
	m.indexAll()
	m.insert(e, order)
}

func (m *Messages[T]) insert(e *Entry[T], order uint64) {
	m.file(e, anyBoth, order)
	for kind, asked := range m.asked {
		if asked {
			m.file(e, kind, order)
		}
	}
}

func (m *Messages[T]) file(e *Entry[T], kind int, order uint64) {
	m.index[kind].Insert(&e.nodes[kind], e, uint64(e.envelope|wildcards[kind]), order)
}

func (m *Messages[T]) indexHead() {
	n := m.queue.pop()
	m.insert(n.item, n.order)
}

func (m *Messages[T]) indexAll() {
	for m.queue.head != nil {
		m.indexHead()
	}
}

// First returns the oldest message if none has been passed over, and otherwise nil.
func (m *Messages[T]) First() *T {
	if !m.index[anyBoth].Empty() || m.queue.head == nil {
		return nil
	}
	return m.queue.head.item.item
}

// RemoveFirst takes out the message that First has returned.
func (m *Messages[T]) RemoveFirst() { m.queue.pop() }

// Remove takes out a message that was added.
func (m *Messages[T]) Remove(e *Entry[T]) {
	if m.queue.head == &e.nodes[anyBoth] {
		m.queue.pop()
		return
	}
	if head := m.queue.head; head != nil && head.order <= e.nodes[anyBoth].order { // it is queued
		m.indexAll()
	}
	for kind := range kinds {
		if e.nodes[kind].filed {
			m.index[kind].Remove(&e.nodes[kind])
		}
	}
}

// Match returns the oldest message that a pattern matches, or nil.
func (m *Messages[T]) Match(p Pattern) *T {
	if !m.index[anyBoth].Empty() {
		if e := m.lookUp(p); e != nil {
			return e.item
		}
	}
	for ; m.queue.head != nil; m.indexHead() {
		if head := m.queue.head; p.Matches(Pattern(head.key)) {
			return head.item.item
		}
	}
	return nil
}

func (m *Messages[T]) lookUp(p Pattern) *Entry[T] {
	kind := p.kind()
	if kind != anyBoth && !m.asked[kind] {
		m.asked[kind] = true
		for _, e := range m.index[anyBoth].Items() {
			m.file(e, kind, e.nodes[anyBoth].order)
		}
	}
	return m.index[kind].First(uint64(p))
}

// Beside returns the message that is just newer than one in the table, or just older, or nil.
func (m *Messages[T]) Beside(e *Entry[T], newer bool) *T {
	m.indexAll()
	n := &e.nodes[anyBoth]
	other := n.prev
	if newer {
		other = n.next
	}
	if other == n || other.order > n.order != newer {
		return nil
	}
	return other.item.item
}

// Items returns a snapshot of the messages, oldest first.
func (m *Messages[T]) Items() []*T {
	m.indexAll()
	var items []*T
	for _, e := range m.index[anyBoth].Items() {
		items = append(items, e.item)
	}
	return items
}
