package match

import (
	"cmp"
	"slices"
)

// A Node is the field by which an item sits in one [Index].
type Node[T any] struct {
	key, order uint64
	item       *T
	prev, next *Node[T] // the ring of nodes with this key, or just the next in a queue
	chain      *Node[T] // the first node of the bucket's next key; kept in first nodes only
	filed      bool
}

// Filed reports whether the node is in an index or a table.
func (n *Node[T]) Filed() bool { return n.filed }

// An Index is a hash table of queues: for each key it keeps items in rising order.
// It allocates only to resize, and it shrinks again after a peak. The zero value
// is empty.
type Index[T any] struct {
	buckets []*Node[T]
	keys    int
}

const minBuckets = 16

// Empty reports whether the index has no item.
func (x *Index[T]) Empty() bool { return x.keys == 0 }

// slot returns where the first node of a key is kept, or would be.
func (x *Index[T]) slot(key uint64) **Node[T] {
	hash := (key ^ key>>19) * 0x9e3779b97f4a7c15 >> 32
	slot := &x.buckets[hash&uint64(len(x.buckets)-1)]
	for *slot != nil && (*slot).key != key {
		slot = &(*slot).chain
	}
	return slot
}

func (x *Index[T]) first(key uint64) *Node[T] {
	if x.keys == 0 {
		return nil
	}
	return *x.slot(key)
}

// First returns the item of a key that has the lowest order, or nil.
func (x *Index[T]) First(key uint64) *T {
	if n := x.first(key); n != nil {
		return n.item
	}
	return nil
}

// Insert adds an item through a node that is in no index. It takes constant time
// if the order is the key's highest or lowest.
func (x *Index[T]) Insert(n *Node[T], item *T, key, order uint64) {
	if x.keys == len(x.buckets) {
		x.resize(max(minBuckets, 4*x.keys))
	}
	n.key, n.order, n.item, n.filed = key, order, item, true
	slot := x.slot(key)
	first := *slot
	if first == nil {
		n.prev, n.next, n.chain = n, n, nil
		*slot = n
		x.keys++
		return
	}
	successor := first // the ring's end, unless a node has a higher order
	if order < first.prev.order {
		for successor.order <= order {
			successor = successor.next
		}
	}
	n.prev, n.next = successor.prev, successor
	n.prev.next, n.next.prev = n, n
	if order < first.order {
		n.chain = first.chain
		*slot = n
	}
}

// Remove takes out a node that is in this index.
func (x *Index[T]) Remove(n *Node[T]) { x.unlink(x.slot(n.key), n) }

func (x *Index[T]) unlink(slot **Node[T], n *Node[T]) {
	if n.next == n {
		*slot = n.chain
		x.keys--
	} else {
		n.prev.next, n.next.prev = n.next, n.prev
		if *slot == n {
			n.next.chain = n.chain
			*slot = n.next
		}
	}
	n.next, n.filed = nil, false
	if len(x.buckets) > 16*minBuckets && x.keys < len(x.buckets)/16 {
		x.resize(len(x.buckets) / 4)
	}
}

func (x *Index[T]) resize(buckets int) {
	old := x.buckets
	x.buckets = make([]*Node[T], buckets)
	for _, first := range old {
		for first != nil {
			next := first.chain
			first.chain = nil
			*x.slot(first.key) = first
			first = next
		}
	}
}

// Items returns a snapshot of every item, in rising order.
func (x *Index[T]) Items() []*T {
	if x.keys == 0 {
		return nil
	}
	var nodes []*Node[T]
	for _, first := range x.buckets {
		for ; first != nil; first = first.chain {
			nodes = append(nodes, first)
			for n := first.next; n != first; n = n.next {
				nodes = append(nodes, n)
			}
		}
	}
	slices.SortFunc(nodes, func(a, b *Node[T]) int { return cmp.Compare(a.order, b.order) })
	items := make([]*T, len(nodes))
	for i, n := range nodes {
		items[i] = n.item
	}
	return items
}
