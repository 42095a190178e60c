package engine

import "sync/atomic"

// A latch is a word that both ends can change. It belongs to one offer at a time:
//
//	| the offer's id, 56 bits | flags, 8 bits |
//
// The sender hands latches out and may reuse one as soon as its send is finished.
// A receiver that comes late then finds another id, and can set nothing.
type latch struct {
	word   *atomic.Uint64 // nil if there is no latch
	id     uint64
	number int // 1 + its index
}

const (
	latchPushing   = 1 << iota // the sender streams the message
	latchPulling               // the receiver copies it
	latchHelping               // the sender has claimed the second share
	latchStolen                // the receiver has
	latchPulled                // the first share is in place
	latchHelped                // the sender's is
	latchCommitted             // the message is received
	latchRevoked               // it never will be

	// latchBusy marks the latch of a lease while its holder copies.
	latchBusy = latchPulling
)

// swap adds flags unless the latch has any of some others, and returns those
// that it had.
func (l latch) swap(add, unless uint64) (had uint64, ok bool) {
	// Two honest ends change a latch a few times in all.
	for range 64 {
		v := l.word.Load()
		if v>>8 != l.id || v&unless != 0 {
			break
		}
		if l.word.CompareAndSwap(v, v|add) {
			return v, true
		}
	}
	return 0, false
}

func (l latch) set(add, unless uint64) bool {
	_, ok := l.swap(add, unless)
	return ok
}

func (l latch) unset(flags uint64) {
	for range 64 {
		if v := l.word.Load(); v>>8 != l.id || l.word.CompareAndSwap(v, v&^flags) {
			return
		}
	}
}

// revoke marks the latch of a lease that we gave, and reports whether its holder
// is copying. Unlike swap it cannot lose to a holder that copies in a tight loop.
func (l latch) revoke() (busy bool) { return l.word.Or(latchRevoked)&latchBusy != 0 }

func (l latch) has(flag uint64) bool {
	if l.word == nil {
		return false
	}
	v := l.word.Load()
	return v>>8 == l.id && v&flag != 0
}

// latches are those of one connection. There may be none.
type latches struct {
	ours, theirs []atomic.Uint64
	used         int   // how many of ours have ever been handed out
	free         []int // numbers that came back
}

// take returns a latch for an id, or none if all are in use.
func (s *latches) take(id uint64) latch {
	var number int
	switch n := len(s.free); {
	case n > 0:
		number, s.free = s.free[n-1], s.free[:n-1]
	case s.used < len(s.ours):
		s.used++
		number = s.used
	default:
		return latch{}
	}
	l := latch{&s.ours[number-1], id, number}
	l.word.Store(id << 8)
	return l
}

func (s *latches) give(l latch) {
	if l.word != nil {
		s.free = append(s.free, l.number)
	}
}

// find returns the latch of a peer's offer.
func (s *latches) find(o offer) latch {
	if o.latch == 0 {
		return latch{}
	}
	return latch{&s.theirs[o.latch-1], o.id, o.latch}
}
