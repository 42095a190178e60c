package match

// A queue holds the newest items of a table, oldest first. They are newer than all that the
// table has indexed.
type queue[T any] struct {
	head, tail *Node[T]
	newest     uint64 // the highest order that the table has had
}

func (q *queue[T]) push(n *Node[T], item *T, key Pattern, order uint64) {
	n.key, n.order, n.item, n.filed, q.newest = uint64(key), order, item, true, order
	if q.head == nil {
		q.head = n
	} else {
		q.tail.next = n
	}
	q.tail = n
}

func (q *queue[T]) pop() *Node[T] {
	n := q.head
	q.head, n.next, n.filed = n.next, nil, false
	return n
}
