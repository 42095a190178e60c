package smcore

import "github.com/gomca/gomca/framework/shm"

const (
	// quota is the number of fragments that one peer may hold.
	quota = 24
	// largeQuota is how many of those may be large ones.
	largeQuota = 8
)

// A descriptor is the private record of a fragment that the peer has yet to release.
type descriptor struct {
	position uint64 // of its note in the queue
	offset   int
	list     *freeList // nil for the reserve
}

// A ledger is a connection's fragments in flight, oldest first. The store's lock
// guards it, so that any sender can collect the fragments of all.
type ledger struct {
	store        *store
	queue        *shm.Producer
	reserve      []byte
	flight       [quota]descriptor
	first, count int
	large        int

	// stalled is set from a refused admit until a fragment is collected.
	stalled bool
}

// collectLocked frees the fragments whose notes the peer has released.
func (l *ledger) collectLocked() {
	if l.count == 0 {
		return
	}
	for consumed := l.queue.Consumed(); l.count > 0 && l.flight[l.first].position < consumed; {
		l.freeLocked(l.flight[l.first])
		l.first = (l.first + 1) % quota
	}
}

func (l *ledger) freeLocked(d descriptor) {
	switch d.list {
	case nil:
		_ = shm.Punch(l.reserve) // it is for rare moments; kept, it would cost memory for each peer
	case &l.store.large:
		l.large--
		fallthrough
	default:
		d.list.free = append(d.list.free, d.offset)
	}
	l.count, l.stalled = l.count-1, false
}

func (l *ledger) isStalled() bool {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	l.collectLocked()
	return l.stalled
}

// admit finds a place for a payload whose note will be the queue's next record.
func (l *ledger) admit(length int) (n note, ok bool) {
	s := l.store
	s.mu.Lock()
	defer s.mu.Unlock()
	// Looking at what the peer has released costs a cache miss, so it waits for a few frames.
	if l.count >= largeQuota/2 {
		l.collectLocked()
	}
	d := descriptor{position: l.queue.Written(), list: s.listFor(length)}
	l.stalled = l.count == quota || d.list == &s.large && l.large == largeQuota
	if l.stalled {
		return n, false
	}
	n = note{length: uint32(length), kind: inFragment}
	d.offset, ok = s.takeLocked(d.list)
	switch {
	case ok:
		n.offset = uint64(d.offset)
	case l.count == 0:
		// Other peers hold every fragment. This pair must not depend on them.
		n.kind, d.list = inReserve, nil
	default:
		l.stalled = true
		return n, false
	}
	l.flight[(l.first+l.count)%quota] = d
	l.count++
	if d.list == &s.large {
		l.large++
	}
	return n, true
}

// withdraw undoes the latest admit, whose note was not sent.
func (l *ledger) withdraw() {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	if l.count > 0 { // unless a corrupt peer has released it
		l.freeLocked(l.flight[(l.first+l.count-1)%quota])
	}
}
