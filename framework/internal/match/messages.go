package match

// Messages holds messages that wait for receives. The zero value is empty.
type Messages[T any] struct {
	table[T]
	indices [anyBoth]index[T] // the list itself serves the pattern that matches all
}

// Add appends a message with its source and tag. The entry is the item's own, and is in no table.
func (m *Messages[T]) Add(e *Entry[T], item *T, envelope Pattern) { m.push(e, item, envelope) }

// Remove takes out a message that was added.
func (m *Messages[T]) Remove(e *Entry[T]) {
	for kind := range m.indices {
		if e.links[kind].next != nil {
			m.indices[kind].remove(kind, e)
		}
	}
	m.unlink(e)
}

// Match returns the oldest message that a pattern matches, or nil. The message stays in the table.
//
// It tries the oldest of all, which always suits the pattern with two wildcards. Then it looks in the
// index for the pattern's kind, whose messages are older than any outside it. Last it scans the rest,
// and files each that it passes over, so that no search of this kind scans that message again.
func (m *Messages[T]) Match(p Pattern) *T {
	kind := p.kind()
	if m.head == nil {
		return nil
	}
	if m.head.pattern|wildcards[kind] == p {
		return m.head.item
	}
	x := &m.indices[kind]
	if e := x.first(kind, p); e != nil {
		return e.item
	}
	for e := x.unfiled(&m.table); e != nil; e = e.next {
		if e.pattern|wildcards[kind] == p {
			return e.item
		}
		x.file(kind, e)
	}
	return nil
}

// Next returns the message that follows one in the table among those with its source and tag, or nil.
func (m *Messages[T]) Next(e *Entry[T]) *T {
	x := &m.indices[0]
	for unfiled := x.unfiled(&m.table); unfiled != nil; unfiled = unfiled.next {
		x.file(0, unfiled)
	}
	return x.after(0, e)
}
