package smcore

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/framework/shm"
)

// A store is the shared memory that a process spends on all its connections: one sparse
// segment of fragments, with a free list for each of the two sizes, and a budget for
// fast boxes.
type store struct {
	segment                 *shm.Segment
	mem                     []byte
	size                    int // of mem, while it is mapped
	boxBudget, boxThreshold int

	boxBytes atomic.Int64 // changed under mu
	trims    atomic.Uint64

	// mu guards what follows, and every connection's ledger. Send and Close take it, so it is
	// never held while waiting to be a connection's sender.
	mu           sync.Mutex
	small, large freeList
	ledgers      map[*ledger]struct{}
	boxHolders   []*Conn
	epoch        uint64 // a clock that tells which boxes have been used lately
	closed       bool
	abandoned    bool // a peer may yet read fragments of which no ledger knows

	trimTimer *time.Timer // nil unless a trim is scheduled or running
	taken     bool        // a fragment has been taken since the latest trim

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
	stride := shm.RoundUp(size, lineSize)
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
		l.grow(l.inc)
		if len(l.free) == 0 {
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
	s.size = len(s.mem)
	return s, nil
}

func (s *store) maxPayload() int { return s.large.size }

func (s *store) listFor(length int) *freeList {
	if length <= s.small.size {
		return &s.small
	}
	return &s.large
}

// takeLocked finds a fragment, if need be by collecting from every connection.
func (s *store) takeLocked(list *freeList) (offset int, ok bool) {
	s.taken = true
	s.scheduleTrimLocked()
	offset, ok = list.take()
	if ok {
		return offset, true
	}
	s.collectLocked()
	return list.take()
}

// collectLocked reports whether every fragment is now free.
func (s *store) collectLocked() (all bool) {
	all = true
	for l := range s.ledgers {
		l.collectLocked()
		all = all && l.count == 0
	}
	return all
}

// trimInterval is how long memory must lie unused before it returns to the system.
const trimInterval = time.Second

func (s *store) scheduleTrimLocked() {
	if s.trimTimer == nil {
		s.trimTimer = time.AfterFunc(trimInterval, s.trim)
	}
}

// trim runs on the timer's goroutine. It takes back the boxes that have carried little since the
// latest trim, and returns the fragments' pages to the system if none has been used since then.
// It schedules the next trim if there may be more to give back.
func (s *store) trim() {
	s.trims.Add(1)
	s.reclaimQuietBoxes()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.trimTimer = nil
	if s.mem == nil {
		return
	}
	idle := false
	if !s.taken {
		idle = s.collectLocked()
	}
	s.taken = false
	if idle && !s.abandoned {
		_ = shm.Punch(s.mem)
	}
	if !idle || len(s.boxHolders) > 0 {
		s.scheduleTrimLocked()
	}
}

func (s *store) enter(l *ledger) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ledgers[l] = struct{}{}
}

// leave forgets a connection. Its fragments are free again only if its peer is gone.
func (s *store) leave(l *ledger, peerGone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; peerGone && l.count > 0; l.first = (l.first + 1) % quota {
		l.freeLocked(l.flight[l.first])
	}
	s.abandoned = s.abandoned || l.count > 0
	delete(s.ledgers, l)
	s.unmapIfUnusedLocked()
}

func (s *store) close() {
	s.mu.Lock()
	s.closed = true
	close(s.closing)
	_ = s.segment.Close()
	s.unmapIfUnusedLocked()
	s.mu.Unlock()
	s.orphans.Wait()
}

func (s *store) unmapIfUnusedLocked() {
	if s.closed && len(s.ledgers) == 0 && s.mem != nil {
		_ = shm.Unmap(s.mem)
		s.mem = nil
		if s.trimTimer != nil {
			s.trimTimer.Stop()
		}
	}
}
