package attach

import (
	"sync/atomic"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/shm"
)

// The parts of Mapping.state. The cache's hold is a bit of its own, so that a
// Release too many shows at once and cannot unmap what the cache still offers.
const (
	cached = 1
	user   = 2
)

// A Mapping is a mapped part of a peer's segment, shared by all who use it.
type Mapping struct {
	mem   []byte
	entry cache.Entry
	// state grows only under Cache.mu, and never from zero. Whoever brings it
	// to zero unmaps.
	state      atomic.Int64
	prev, next *Mapping
}

// newMapping maps r for one user.
func newMapping(seg *shm.Segment, r cache.Range, writable bool) (*Mapping, error) {
	_, start, end := locate(r)
	mem, err := seg.Map(start, end-start, writable)
	if err != nil {
		return nil, err
	}
	m := &Mapping{mem: mem, entry: cache.Entry{Range: r}}
	m.acquire()
	return m, nil
}

// Release ends the loan of the bytes that came with m. Call it once for each
// Acquire or Persist, from any goroutine, before or after Close. On a nil
// mapping it does nothing.
func (m *Mapping) Release() {
	if m != nil {
		m.subtract(user)
	}
}

func (m *Mapping) acquire() { m.state.Add(user) }

func (m *Mapping) keep() { m.state.Add(cached) }

func (m *Mapping) drop() { m.subtract(cached) }

func (m *Mapping) subtract(hold int64) {
	switch state := m.state.Add(-hold); {
	case state == 0:
		_ = shm.Unmap(m.mem) // removing a whole mapping has no way to fail
	case state < 0:
		panic("vader: attach: a mapping was released more often than acquired")
	}
}

func (m *Mapping) linkAfter(head *Mapping) {
	m.prev, m.next = head, head.next
	m.prev.next, m.next.prev = m, m
}

func (m *Mapping) unlink() {
	m.prev.next, m.next.prev = m.next, m.prev
	m.prev, m.next = nil, nil
}
