// Package list is a doubly linked list whose nodes are fields of its items, so
// that adding and removing an item allocates nothing. The caller does the locking.
package list

// A Node is the field by which an item sits in at most one list.
type Node[T any] struct {
	// Item is the caller's to set before the node is added.
	Item T

	prev, next *Node[T]
	list       *List[T]
}

// A List is empty when it is zero.
type List[T any] struct{ front, back *Node[T] }

// Front returns the first node, or nil.
func (l *List[T]) Front() *Node[T] { return l.front }

// PushBack adds a node that is in no list at the end.
func (l *List[T]) PushBack(n *Node[T]) { l.insert(n, l.back, nil) }

// PushFront adds a node that is in no list at the start.
func (l *List[T]) PushFront(n *Node[T]) { l.insert(n, nil, l.front) }

func (l *List[T]) insert(n, prev, next *Node[T]) {
	n.list = l
	l.join(prev, n)
	l.join(n, next)
}

// join makes two nodes neighbours. Nil stands for an end of the list.
func (l *List[T]) join(prev, next *Node[T]) {
	if prev == nil {
		l.front = next
	} else {
		prev.next = next
	}
	if next == nil {
		l.back = prev
	} else {
		next.prev = prev
	}
}

// Remove takes n out of its list, and reports whether it was in one.
func (n *Node[T]) Remove() bool {
	if n.list == nil {
		return false
	}
	n.list.join(n.prev, n.next)
	n.prev, n.next, n.list = nil, nil, nil
	return true
}

// Next returns the node after n, or nil.
func (n *Node[T]) Next() *Node[T] { return n.next }

// Listed reports whether n is in a list.
func (n *Node[T]) Listed() bool { return n.list != nil }
