package shared

import "math/bits"

const (
	// Each power of two is divided into 1<<classBits size classes.
	classBits = 3
	classes   = 40 << classBits // arenas are under 1<<40 bytes

	// maxProbes bounds the search of a class whose spans may be too short or
	// badly aligned. The first span of a class that is large enough always fits.
	maxProbes = 8
)

// A span is the free range [start, end) of an arena. No two spans touch.
type span struct {
	start, end int
	prev, next *span // in its size class
}

// A freeList tracks the free ranges of one arena, as offsets. Both operations
// take constant time. It lives in private memory, where no peer can corrupt it
// and punching cannot erase it.
type freeList struct {
	base     uintptr // the address of offset 0, which alignment depends on
	byStart  map[int]*span
	byEnd    map[int]*span
	heads    [classes]*span
	occupied [classes / 64]uint64 // a bit for each class that has a span
}

func newFreeList(base uintptr, size int) *freeList {
	f := &freeList{base: base, byStart: map[int]*span{}, byEnd: map[int]*span{}}
	f.link(&span{end: size})
	return f
}

// classOf never decreases as length, at least a cache line, grows.
func classOf(length int) int {
	log := bits.Len(uint(length)) - 1
	return log<<classBits | length>>(log-classBits)&(1<<classBits-1)
}

// take removes length bytes at an aligned address, from a span of the smallest
// class in which it finds room.
func (f *freeList) take(length, align int) (offset int, ok bool) {
	for c := f.nextClass(classOf(length)); c < classes; c = f.nextClass(c + 1) {
		for s, n := f.heads[c], 0; s != nil && n < maxProbes; s, n = s.next, n+1 {
			offset = s.start + int(-(f.base+uintptr(s.start))&uintptr(align-1))
			if offset+length <= s.end {
				f.cut(s, offset, offset+length)
				return offset, true
			}
		}
	}
	return 0, false
}

// cut removes [start, end) from s, and keeps what is left on either side.
func (f *freeList) cut(s *span, start, end int) {
	f.unlink(s)
	if s.start < start {
		f.link(&span{start: s.start, end: start})
	}
	if end < s.end {
		s.start = end
		f.link(s)
	}
}

// put adds [start, end), and returns the free range that it has become part of.
func (f *freeList) put(start, end int) (freeStart, freeEnd int) {
	if before := f.byEnd[start]; before != nil {
		f.unlink(before)
		start = before.start
	}
	if after := f.byStart[end]; after != nil {
		f.unlink(after)
		end = after.end
	}
	f.link(&span{start: start, end: end})
	return start, end
}

// nextClass returns the first class from c on that has a span, or classes.
func (f *freeList) nextClass(c int) int {
	for ; c < classes; c = roundDown(c, 64) + 64 {
		if rest := f.occupied[c/64] >> (c % 64); rest != 0 {
			return c + bits.TrailingZeros64(rest)
		}
	}
	return classes
}

func (f *freeList) link(s *span) {
	c := classOf(s.end - s.start)
	s.prev, s.next = nil, f.heads[c]
	if s.next != nil {
		s.next.prev = s
	}
	f.heads[c] = s
	f.occupied[c/64] |= 1 << (c % 64)
	f.byStart[s.start], f.byEnd[s.end] = s, s
}

func (f *freeList) unlink(s *span) {
	c := classOf(s.end - s.start)
	if s.prev != nil {
		s.prev.next = s.next
	} else {
		f.heads[c] = s.next
	}
	if s.next != nil {
		s.next.prev = s.prev
	}
	if f.heads[c] == nil {
		f.occupied[c/64] &^= 1 << (c % 64)
	}
	delete(f.byStart, s.start)
	delete(f.byEnd, s.end)
}
