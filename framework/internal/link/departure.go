package link

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// A rank that closes says goodbye on its connections, so a connection that ends
// without one means a death. But a dial is refused after a Close just as after a
// death, and a goodbye to every rank would cost each Close a dial to each.
//
// So the ranks form a ring, and each stays connected to its nearest living neighbour
// on either side. A rank that closes leaves with them the set of ranks that it knows
// to have closed, itself included. Whoever has a dial refused asks the nearest living
// ranks on either side of the missing one. If neither knows of a Close, it was a death.

// A Fate is how a peer went.
type Fate struct {
	Cause error // matches ErrPeerGone
	Died  bool
	// CutOff says that we ended the connection, so the peer may still be running.
	CutOff bool
}

// Fate returns nil unless the peer is gone.
func (l *Link) Fate() *Fate { return l.fate.Load() }

// depart tells the handlers that the peer has gone. It needs the receive lock.
func (l *Link) depart(fate Fate) {
	before := l.fate.Load()
	if before != nil && (!fate.Died || before.Cause != errUnsure) { //nolint:errorlint // as it was stored
		return
	}
	l.Log("peer gone", "cause", fate.Cause.Error())
	l.fate.Store(&fate)
	l.connected.Store(false)
	m := l.mesh
	closing := false
	m.update(func() {
		if closing = m.closing; !closing {
			m.keepNeighboursLocked()
		}
	})
	if before == nil && !closing && m.config.OnGone != nil {
		m.config.OnGone(l.rank)
	}
	l.messages.Gone(fate)
	l.windows.Gone(fate)
}

// end closes a connection that has failed or ended. It needs the receive lock.
func (l *Link) end(cause error) {
	m := l.mesh
	hungUp := errors.Is(cause, ErrPeerGone)
	fate := Fate{Cause: cause, Died: true}
	m.update(func() {
		switch {
		case m.closed.has(l.rank):
			fate = Fate{Cause: errLeft}
		case hungUp:
			m.died.add(l.rank)
		default:
			fate.Cause, fate.CutOff = fmt.Errorf("%w: %w", ErrPeerGone, cause), true
		}
	})
	l.depart(fate)
	l.disconnect()
}

// endLocked records that the link will never carry another frame.
func (l *Link) endLocked() {
	l.cancelDial, l.finished = nil, true
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	l.ended = true
	for l.ordered.Front() != nil {
		l.ordered.Front().Remove()
	}
}

func (l *Link) onDepartureFrame(h transport.Header, payload []byte) error {
	m := l.mesh
	switch kind := wire.KindOf(h); {
	case kind == wire.KindBye:
		bye := wire.ParseBye(h, payload)
		m.update(func() {
			m.closed.merge(bye.Closed)
			m.closed.add(l.rank)
			l.finished = l.finished || bye.Final
		})
		l.depart(Fate{Cause: errLeft})
	case kind == wire.KindAsk && h.B < uint64(len(m.links)):
		go l.answer(int(wire.ParseSignal(h).Number))
	case kind == wire.KindAnswer && h.B < uint64(len(m.links)):
		answer := wire.ParseAnswer(h)
		m.update(func() { l.noteAnswerLocked(answer) })
	default:
		return wire.Violation("a frame of kind %d", kind)
	}
	return nil
}

func (l *Link) answer(rank int) {
	m := l.mesh
	m.drain() // whatever the missing rank said, it said before it stopped listening
	m.mu.Lock()
	answer := wire.Answer{Rank: uint64(rank), Closed: m.closed.has(rank), Died: m.died.has(rank)}
	m.mu.Unlock()
	l.Post(answer.Encode())
}

func (l *Link) noteAnswerLocked(answer wire.Answer) {
	switch rank := int(answer.Rank); {
	case answer.Closed:
		l.mesh.closed.add(rank)
	case answer.Died:
		l.mesh.died.add(rank)
	case l.answered == nil:
		l.answered = map[int]bool{rank: true}
	default:
		l.answered[rank] = true
	}
}

func (m *Mesh) drain() {
	for _, l := range m.adoptedLinks() {
		l.Drain()
	}
}

func (m *Mesh) adoptedLinks() (links []*Link) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for rank := range m.links {
		if l := &m.links[rank]; l.adopted && !l.ended {
			links = append(links, l)
		}
	}
	return links
}

// nearestLocked dials and returns the nearest links on either side of a rank that
// are wanted and can be reached. The search on a side ends at our own rank.
func (m *Mesh) nearestLocked(rank int, wanted func(*Link) bool) (links []*Link) {
	size := len(m.links)
	for _, step := range []int{1, size - 1} {
		for r := (rank + step) % size; r != m.config.Rank; r = (r + step) % size {
			if l := &m.links[r]; !l.unreachable && !l.finished && wanted(l) {
				l.dialLocked()
				links = append(links, l)
				break
			}
		}
	}
	return links
}

func (m *Mesh) keepNeighboursLocked() []*Link {
	return m.nearestLocked(m.config.Rank, func(l *Link) bool { return l.Fate() == nil && !m.closed.has(l.rank) })
}

// inquiryPatience is how long the calls that need a missing rank wait to learn how it
// went. An answer takes longer only if the ranks that know are stopped.
const inquiryPatience = 500 * time.Millisecond

// inquire finds out how a rank went that has refused our dial.
func (l *Link) inquire(refusal error) {
	m := l.mesh
	impatient := time.After(inquiryPatience)
	var asked []*Link
	for {
		m.mu.Lock()
		changed := m.changed
		settled := m.closed.has(l.rank) || m.died.has(l.rank)
		if !settled {
			asked, settled = l.askLocked(asked)
		}
		m.mu.Unlock()
		if settled {
			break
		}
		select {
		case <-changed:
		case <-impatient:
			l.recvMu.Lock()
			l.depart(Fate{Cause: errUnsure})
			l.recvMu.Unlock()
		case <-m.ctx.Done():
			return
		}
	}
	m.drain()
	fate := Fate{Cause: refusal, Died: true}
	m.mu.Lock()
	if m.closed.has(l.rank) {
		fate = Fate{Cause: errLeft}
	}
	m.mu.Unlock()
	l.recvMu.Lock()
	defer l.recvMu.Unlock()
	l.depart(fate)
}

// askLocked asks the missing rank's neighbours about it, unless they are those that
// were asked before, and reports whether all have answered. A neighbour that is closing
// does not count until it has passed on what it knows, which may be to either side.
func (l *Link) askLocked(before []*Link) (asked []*Link, answered bool) {
	asked, answered = l.mesh.nearestLocked(l.rank, func(*Link) bool { return true }), true
	for _, witness := range asked {
		if !slices.Equal(asked, before) {
			delete(witness.answered, l.rank)
			witness.Signal(wire.KindAsk, uint64(l.rank))
		}
		answered = answered && witness.answered[l.rank] && witness.Fate() == nil
	}
	return asked, answered
}

// A rankSet has a bit for each rank.
type rankSet []byte

func newRankSet(ranks int) rankSet { return make(rankSet, (ranks+7)/8) }

func (s rankSet) has(rank int) bool { return s[rank/8]&(1<<(rank%8)) != 0 }

func (s rankSet) add(rank int) { s[rank/8] |= 1 << (rank % 8) }

func (s rankSet) merge(other string) {
	for i := range min(len(s), len(other)) {
		s[i] |= other[i]
	}
}

func (s rankSet) count() (n int) {
	for _, b := range s {
		n += bits.OnesCount8(b)
	}
	return n
}
