package smcore

import (
	"sync"

	"github.com/gomca/gomca/framework/shm"
)

// A store is a process's fragments: one sparse segment, and a free list for
// each of the two sizes.
type store struct {
	segment *shm.Segment
	mem     []byte

	// mu guards what follows, and the ledger of every connection, so that any
	// sender can collect the ACKs of all of them.
	mu           sync.Mutex
	small, large freeList
	ledgers      map[*ledger]struct{}
	closed       bool

	closing chan struct{}  // closed with the store
	orphans sync.WaitGroup // closed connections whose peers still read fragments
}

// A freeList hands out the offsets of equal fragments. The last one freed goes
// out first, so that few pages are ever touched.
type freeList struct {
	size      int // of a payload
	stride    int
	next, end int // the offsets not yet on the list
	inc       int
	free      []int
}

func newFreeList(start, size, count, initial, inc int) freeList {
	stride := roundUp(size, lineSize)
	l := freeList{size: size, stride: stride, next: start, end: start + count*stride, inc: inc, free: make([]int, 0, count)}
	l.grow(initial)
	return l
}

func (l *freeList) grow(n int) {
	n = min(n, (l.end-l.next)/l.stride)
	for i := n - 1; i >= 0; i-- {
		l.free = append(l.free, l.next+i*l.stride)
	}
	l.next += n * l.stride
}

func (l *freeList) take() (offset int, ok bool) {
	if len(l.free) == 0 {
		if l.grow(l.inc); len(l.free) == 0 {
			return 0, false
		}
	}
	offset = l.free[len(l.free)-1]
	l.free = l.free[:len(l.free)-1]
	return offset, true
}

func newStore(name string, small, large, initial, inc, most int) (*store, error) {
	s := &store{ledgers: map[*ledger]struct{}{}, closing: make(chan struct{})}
	s.small = newFreeList(0, small, most, initial, inc)
	s.large = newFreeList(s.small.end, large, max(1, most*small/large), initial, inc)
	var err error
	if s.segment, err = shm.NewSegment(name, s.large.end); err != nil {
		return nil, err
	}
	if s.mem, err = s.segment.Map(0, s.large.end, true); err != nil {
		_ = s.segment.Close()
		return nil, err
	}
	return s, nil
}

func (s *store) maxPayload() int { return s.large.size }

func (s *store) listFor(length int) *freeList {
	if length <= s.small.size {
		return &s.small
	}
	return &s.large
}

// take finds a fragment, if need be by collecting every connection's ACKs.
func (s *store) take(list *freeList) (offset int, ok bool) {
	if offset, ok = list.take(); ok {
		return offset, true
	}
	for l := range s.ledgers {
		l.collect()
	}
	return list.take()
}

func (s *store) enter(l *ledger) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ledgers[l] = struct{}{}
}

// leave takes back a connection's fragments, which its peer no longer reads.
func (s *store) leave(l *ledger) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for l.count > 0 {
		l.settle()
	}
	delete(s.ledgers, l)
	s.unmapIfUnused()
}

func (s *store) close() {
	s.mu.Lock()
	s.closed = true
	close(s.closing)
	_ = s.segment.Close()
	s.unmapIfUnused()
	s.mu.Unlock()
	s.orphans.Wait()
}

func (s *store) unmapIfUnused() {
	if s.closed && len(s.ledgers) == 0 && s.mem != nil {
		_ = shm.Unmap(s.mem)
		s.mem = nil
	}
}
