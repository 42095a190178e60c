package cache

import "container/heap"

// This file has the two structures that let a hit on a Table take constant time.

// A startIndex is a hash table of items by their first address. It is at most half full.
type startIndex[V any] struct {
	buckets []*Item[V] // a power of two of them
	shift   uint8      // takes a hash to its bucket
	count   int
}

func newStartIndex[V any]() startIndex[V] {
	return startIndex[V]{buckets: make([]*Item[V], 2), shift: 63}
}

// bucket multiplies by 2^64 over the golden ratio, which spreads evenly spaced pages evenly.
func (x *startIndex[V]) bucket(start uint64) **Item[V] {
	return &x.buckets[(start>>12)*0x9e3779b97f4a7c15>>(x.shift&63)]
}

func (x *startIndex[V]) insert(it *Item[V]) {
	x.count++
	if 2*x.count > len(x.buckets) {
		old := x.buckets
		x.buckets, x.shift = make([]*Item[V], 2*len(old)), x.shift-1
		for _, other := range old {
			for other != nil {
				next := other.sameStart
				x.link(other)
				other = next
			}
		}
	}
	x.link(it)
}

func (x *startIndex[V]) link(it *Item[V]) {
	head := x.bucket(it.Range.Start)
	it.sameStart, *head = *head, it
}

func (x *startIndex[V]) delete(it *Item[V]) {
	link := x.bucket(it.Range.Start)
	for *link != it {
		link = &(*link).sameStart
	}
	*link, it.sameStart = it.sameStart, nil
	x.count--
}

// An idleQueue yields idle items, least recently used first. It is a heap that hits do not
// update: an item stays where its stamp once put it, and is corrected only on reaching the
// top. Stamps only grow, so a top whose stamp is current is the oldest of all.
type idleQueue[V any] []*Item[V]

func (q *idleQueue[V]) add(it *Item[V]) {
	it.queuedStamp = it.stamp
	heap.Push(q, it)
}

func (q *idleQueue[V]) remove(it *Item[V]) {
	if it.position > 0 {
		heap.Remove(q, it.position-1)
	}
}

func (q *idleQueue[V]) oldest() *Item[V] {
	for len(*q) > 0 {
		switch top := (*q)[0]; {
		case top.InUse():
			q.remove(top) // its last release queues it again
		case top.queuedStamp != top.stamp:
			top.queuedStamp = top.stamp
			heap.Fix(q, 0)
		default:
			return top
		}
	}
	return nil
}

// The rest implements [heap.Interface].

func (q idleQueue[V]) Len() int { return len(q) }

func (q idleQueue[V]) Less(i, j int) bool { return q[i].queuedStamp < q[j].queuedStamp }

func (q idleQueue[V]) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].position, q[j].position = i+1, j+1
}

func (q *idleQueue[V]) Push(x any) {
	*q = append(*q, x.(*Item[V]))
	x.(*Item[V]).position = len(*q)
}

func (q *idleQueue[V]) Pop() any {
	last := len(*q) - 1
	it := (*q)[last]
	(*q)[last], *q, it.position = nil, (*q)[:last], 0
	return it
}
