package engine

// A link is the part of a T by which it sits in one list.
type link[T any] struct {
	prev, next *link[T]
	item       *T
	in         *list[T] // nil when in none
}

// A list is a queue from which any item can be removed, without allocation.
type list[T any] struct{ head, tail *link[T] }

func (l *list[T]) empty() bool { return l.head == nil }

// first returns the oldest item, or nil.
func (l *list[T]) first() *T {
	if l.head == nil {
		return nil
	}
	return l.head.item
}

func (l *list[T]) push(n *link[T]) {
	n.in, n.prev = l, l.tail
	if l.tail == nil {
		l.head = n
	} else {
		l.tail.next = n
	}
	l.tail = n
}

// pop removes the first item, which must exist.
func (l *list[T]) pop() {
	n := l.head
	if l.head = n.next; l.head == nil {
		l.tail = nil
	} else {
		l.head.prev = nil
	}
	n.next, n.in = nil, nil
}

// unlink takes n out of its list, if it is in one.
func (n *link[T]) unlink() {
	l := n.in
	if l == nil {
		return
	}
	if n.prev == nil {
		l.head = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.tail = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.prev, n.next, n.in = nil, nil, nil
}

// appendTo adds the items to a slice, for a caller that will change the list.
func (l *list[T]) appendTo(items []*T) []*T {
	for n := l.head; n != nil; n = n.next {
		items = append(items, n.item)
	}
	return items
}
