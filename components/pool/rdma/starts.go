package rdma

// A startIndex finds entries by their first page. It is an open-addressed hash
// table with linear probing, at most half full, in which keys may repeat.
type startIndex struct {
	slots []startSlot // a power of two of them
	shift uint8       // a hash shifted right by this is its home slot
	count int
}

type startSlot struct {
	hash uint32
	id   entryID // 0 if the slot is empty
}

func newStartIndex() startIndex {
	const bits = 4
	return startIndex{slots: make([]startSlot, 1<<bits), shift: 32 - bits}
}

// hashOf multiplies by 2^64 over the golden ratio, which spreads evenly spaced
// pages evenly.
func hashOf(start uint64) uint32 { return uint32((start >> 12) * 0x9e3779b97f4a7c15 >> 32) }

func (x *startIndex) home(hash uint32) uint32 { return hash >> (x.shift & 31) }
func (x *startIndex) next(i uint32) uint32    { return (i + 1) & uint32(len(x.slots)-1) }

func (x *startIndex) insert(start uint64, id entryID) {
	if x.count++; 2*x.count > len(x.slots) {
		old := x.slots
		x.slots, x.shift = make([]startSlot, 2*len(old)), x.shift-1
		for _, s := range old {
			if s.id != 0 {
				x.place(s)
			}
		}
	}
	x.place(startSlot{hashOf(start), id})
}

func (x *startIndex) place(s startSlot) {
	i := x.home(s.hash)
	for x.slots[i].id != 0 {
		i = x.next(i)
	}
	x.slots[i] = s
}

// delete removes an entry that is present, and closes the gap so that no probe
// stops short.
func (x *startIndex) delete(start uint64, id entryID) {
	gap := x.home(hashOf(start))
	for x.slots[gap].id != id {
		gap = x.next(gap)
	}
	mask := uint32(len(x.slots) - 1)
	for i := x.next(gap); x.slots[i].id != 0; i = x.next(i) {
		if (i-x.home(x.slots[i].hash))&mask >= (i-gap)&mask {
			x.slots[gap], gap = x.slots[i], i
		}
	}
	x.slots[gap] = startSlot{}
	x.count--
}
