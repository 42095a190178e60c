package rdma

import "slices"

// An idleQueue yields idle entries, least recently used first. It is a binary
// heap that hits do not update: an entry stays where its stamp once put it,
// busy or idle, and is corrected only on reaching the top. Stamps only grow, so
// a top whose stamp is current is the oldest of all.
type idleQueue struct {
	table *table
	heap  []idleItem
}

type idleItem struct {
	stamp uint64
	id    entryID
}

// reserve makes room for every entry, so that push does not allocate.
func (q *idleQueue) reserve() { q.heap = slices.Grow(q.heap, len(q.table.entries)-len(q.heap)) }

func (q *idleQueue) push(id entryID) {
	e := &q.table.entries[id]
	e.queued = true
	q.heap = append(q.heap, idleItem{})
	q.settle(len(q.heap)-1, idleItem{e.stamp, id})
}

func (q *idleQueue) remove(id entryID) {
	q.table.entries[id].queued = false
	n := len(q.heap) - 1
	last := q.heap[n]
	q.heap = q.heap[:n]
	if last.id != id {
		q.settle(q.table.details[id].position, last)
	}
}

// oldest returns the entry that has been idle longest, or 0.
func (q *idleQueue) oldest() entryID {
	for len(q.heap) > 0 {
		top := q.heap[0]
		switch e := &q.table.entries[top.id]; {
		case e.refs > 0:
			q.remove(top.id) // its last release queues it again
		case e.stamp != top.stamp:
			q.settle(0, idleItem{e.stamp, top.id})
		default:
			return top.id
		}
	}
	return 0
}

// settle overwrites position i with item, and restores the order of the heap.
func (q *idleQueue) settle(i int, item idleItem) {
	for i > 0 && q.heap[(i-1)/2].stamp > item.stamp {
		q.put(i, q.heap[(i-1)/2])
		i = (i - 1) / 2
	}
	for child := 2*i + 1; child < len(q.heap); child = 2*i + 1 {
		if child+1 < len(q.heap) && q.heap[child+1].stamp < q.heap[child].stamp {
			child++
		}
		if q.heap[child].stamp > item.stamp {
			break
		}
		q.put(i, q.heap[child])
		i = child
	}
	q.put(i, item)
}

func (q *idleQueue) put(i int, item idleItem) {
	q.heap[i] = item
	q.table.details[item.id].position = i
}
