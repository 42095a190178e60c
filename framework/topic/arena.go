package topic

import (
	"os"
	"slices"
	"sort"

	"github.com/gomca/gomca/framework/shm"
)

// An arena is the publisher's segments and their free space. Pages of a sealed segment cannot be
// given back one by one, so the memory is many segments, which are closed when they are empty and
// either idle or in the way. It takes the first range that fits, so that a publisher whose subscribers
// keep up uses the same few pages again and again. The publisher's lock guards it.
type arena struct {
	limit, usual int // the most that all segments may have, and the size of one that messages share
	total        int
	table        *header // which lists the open segments for subscribers
	onClose      func()  // called after a segment has been closed

	slots  [maxSegments]*segment
	open   []*segment // oldest first
	next   int        // where in open the search begins; the segments before it had no room last time
	serial uint64
}

type segment struct {
	id        segmentID
	file      *shm.Segment
	mem, data []byte
	free      []span // in order, and no two touch
	used      int    // bytes
	active    bool   // something was taken from it since the last closeIdle
	shared    bool   // subscribers need it
}

type span struct{ start, end int }

func newArena(memory int, table *header, onClose func()) arena {
	page := os.Getpagesize()
	return arena{limit: shm.RoundUp(memory, page) + minLogSize, usual: shm.RoundUp(max(1, memory/64), page), table: table, onClose: onClose}
}

// take finds room for length bytes in an open segment of a size that suits them. A short message
// stays out of a long message's segment, which it could otherwise keep from being reused or closed.
func (a *arena) take(length int) (extent, bool) {
	return a.takeWithin(length, max(a.usual, 2*length+a.usual/2))
}

// takeWithin is take from any segment that is no larger than largest.
func (a *arena) takeWithin(length, largest int) (extent, bool) {
	if length == 0 {
		return extent{}, true
	}
	size := shm.RoundUp(length, alignment)
	for range a.open {
		if a.next >= len(a.open) {
			a.next = 0
		}
		if s := a.open[a.next]; len(s.data) <= largest {
			offset, ok := s.take(size)
			if ok {
				return extent{s.id, uint64(offset), uint64(length)}, true
			}
		}
		a.next++
	}
	return extent{}, false
}

// room returns how large a new segment may be, once the empty ones are closed. The last slot does not
// count, since a new log needs it while the old one is still open.
func (a *arena) room() int {
	room, slots := a.limit, maxSegments-1
	for _, s := range a.open {
		if s.used > 0 {
			room, slots = room-len(s.data), slots-1
		}
	}
	if slots == 0 {
		return 0
	}
	return room
}

// grow is for when take has failed. It opens a segment for a whole number of such messages, so that none
// of the limit goes to waste while the size stays the same. If there can be no new segment, any that has
// room will do.
func (a *arena) grow(length int) (e extent, ok bool, err error) {
	if size, room := shm.RoundUp(length, alignment), a.room(); size <= room {
		if _, err := a.openSegment(min(room, shm.RoundUp(max(1, a.usual/size)*size, os.Getpagesize()))); err != nil {
			return extent{}, false, err
		}
	}
	e, ok = a.takeWithin(length, a.limit)
	return e, ok, nil
}

// openSegment closes the empty segments that are in the way, adds one, and has the next search begin there.
func (a *arena) openSegment(size int) (*segment, error) {
	a.closeEmpty(func(*segment) bool { return a.total+size > a.limit || len(a.open) >= maxSegments-1 })
	file, mem, err := shm.NewReadOnlySegment("gomca-topic", size+trailerSize)
	if err != nil {
		return nil, err
	}
	a.serial++
	id := newSegmentID(a.serial, slices.Index(a.slots[:], nil))
	labelSegment(mem, id)
	s := &segment{id: id, file: file, mem: mem, data: mem[:size], free: []span{{0, size}}}
	a.next, a.total = len(a.open), a.total+size
	a.slots[id.slot()], a.open = s, append(a.open, s)
	a.table.segments[id.slot()].Store(uint64(id))
	return s, nil
}

// closeEmpty closes the empty segments that are chosen, asking about each in turn, newest first.
func (a *arena) closeEmpty(chosen func(*segment) bool) {
	before := len(a.open)
	for i := before - 1; i >= 0; i-- {
		if s := a.open[i]; s.used == 0 && chosen(s) {
			a.table.segments[s.id.slot()].Store(0)
			a.slots[s.id.slot()], a.open, a.total = nil, slices.Delete(a.open, i, i+1), a.total-len(s.data)
			s.close()
		}
	}
	if len(a.open) < before {
		a.onClose()
	}
}

// closeIdle closes the empty segments that have not been used since the last call, except those to keep.
// It reports whether an empty one is left.
func (a *arena) closeIdle(keep func(*segment) bool) (more bool) {
	a.closeEmpty(func(s *segment) bool { return !s.active && !keep(s) })
	for _, s := range a.open {
		s.active, more = false, more || s.used == 0
	}
	return more
}

// close closes every segment, and leaves the table as it is for subscribers that have yet to read them.
func (a *arena) close() {
	for _, s := range a.open {
		s.close()
	}
	*a = arena{}
}

func (a *arena) bytes(e extent) []byte {
	if e.length == 0 {
		return []byte{}
	}
	return a.slots[e.segment.slot()].data[e.offset:][:e.length:e.length]
}

// shrink frees all but the first length bytes of an extent, and returns those.
func (a *arena) shrink(e extent, length int) extent {
	start, end := int(e.offset)+shm.RoundUp(length, alignment), e.end()
	if start < end {
		a.slots[e.segment.slot()].put(span{start, end})
		a.next = 0
	}
	if length == 0 {
		return extent{}
	}
	return extent{e.segment, e.offset, uint64(length)}
}

func (a *arena) free(e extent) { a.shrink(e, 0) }

func (s *segment) take(size int) (offset int, ok bool) {
	for i := range s.free {
		f := &s.free[i]
		if f.end-f.start < size {
			continue
		}
		offset, f.start = f.start, f.start+size
		if f.start == f.end {
			s.free = slices.Delete(s.free, i, i+1)
		}
		s.used, s.active = s.used+size, true
		return offset, true
	}
	return 0, false
}

// put frees a span, and joins it to the free spans that it touches.
func (s *segment) put(f span) {
	s.used -= f.end - f.start
	i := sort.Search(len(s.free), func(i int) bool { return s.free[i].end >= f.start })
	j := i
	for ; j < len(s.free) && s.free[j].start <= f.end; j++ {
		f = span{min(f.start, s.free[j].start), max(f.end, s.free[j].end)}
	}
	s.free = slices.Replace(s.free, i, j, f)
}

func (s *segment) close() {
	_ = shm.Unmap(s.mem)
	_ = s.file.Close()
}
