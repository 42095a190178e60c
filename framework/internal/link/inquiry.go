package link

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gomca/gomca/framework/internal/wire"
)

// A dial is refused after a Close just as after a death, and a firewall can refuse a dial to a
// rank that lives. A goodbye to every rank would cost each Close a dial to each.
//
// So the ranks form a ring, and each stays connected to its nearest living neighbour on either
// side. A rank that closes leaves with them the set of ranks that it knows to have closed,
// itself included. Whoever fails to dial a rank asks the witnesses, which are the nearest living
// ranks on either side of the missing one. If one is still connected to it, it lives. If
// neither is, and neither knows of a Close, it died.

// nearestLocked dials and returns the nearest links on either side of a rank that
// are wanted and can be reached. The search on a side ends at our own rank.
func (m *Mesh) nearestLocked(rank int, wanted func(*Link) bool) (links []*Link) {
	size := len(m.links)
	for _, step := range []int{1, size - 1} {
		for r := (rank + step) % size; r != m.config.Rank; r = (r + step) % size {
			if l := &m.links[r]; !l.unreachable && !l.finished && !l.inquiring && wanted(l) {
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

// answer tells the peer what we know of a rank.
func (l *Link) answer(rank int) {
	m := l.mesh
	m.drain() // whatever the missing rank said, it said before it stopped listening
	m.mu.Lock()
	cause, aborted := m.aborted[rank]
	answer := wire.Answer{Rank: uint64(rank), Cause: cause}
	switch {
	case m.closed.has(rank):
		answer.State = wire.RankClosed
	case aborted || m.died.has(rank):
		answer.State = wire.RankDied
	case m.links[rank].Connected():
		answer.State = wire.RankConnected
	}
	m.mu.Unlock()
	l.Post(answer.Encode())
}

func (l *Link) noteAnswerLocked(answer wire.Answer) {
	switch m, rank := l.mesh, int(answer.Rank); {
	case answer.State == wire.RankClosed:
		m.closed.add(rank)
	case answer.State == wire.RankDied:
		m.died.add(rank)
		if answer.Cause != "" {
			m.aborted[rank] = answer.Cause
		}
	case l.answers == nil:
		l.answers = map[int]wire.RankState{rank: answer.State}
	default:
		l.answers[rank] = answer.State
	}
}

// inquiryPatience is how long the calls that need a missing rank wait to learn how it
// went. An answer takes longer only if the witnesses are stopped.
const inquiryPatience = 500 * time.Millisecond

// inquire finds out why a dial has failed, and tells the handlers. A rank is gone if a witness
// knows that, or if it has refused us and no witness is connected to it.
//
// A witness may take a dead rank for connected: the end of a connection can reach it a little
// after the refusal has reached us. So that answer outweighs a refusal only when it still stands
// after a pause. If the witnesses are slow, the calls that wait fail without knowing how the
// rank went, and the inquiry goes on.
func (l *Link) inquire(failure error) {
	m, refused := l.mesh, errors.Is(failure, ErrPeerGone)
	symptom := failure
	if !refused {
		symptom = fmt.Errorf("%w, as another rank has seen", ErrPeerGone)
	}
	impatient := time.After(inquiryPatience)
	var asked []*Link
	vouched := false // a witness said that it lives, before the pause
	for {
		m.mu.Lock()
		changed, adopted, doubted := m.changed, l.adopted, l.doubtedLocked()
		known := m.closed.has(l.rank) || m.died.has(l.rank)
		connected, answered := false, false
		if !known {
			asked, connected, answered = l.askLocked(asked)
		}
		m.mu.Unlock()
		switch {
		case adopted: // the rank has dialled us
			return
		case known, refused && answered && !connected, refused && connected && doubted: // in the last case it has given us up
			m.drain()
			l.concludeGone(func() Fate { return l.fateLocked(symptom) })
			return
		case connected && vouched, !refused && (connected || answered):
			l.concludeUnreachable(failure)
			return
		}
		select {
		case <-changed:
		case <-impatient:
			switch {
			case vouched || !refused:
				l.concludeUnreachable(failure)
				return
			case connected:
				vouched, asked, impatient = true, nil, time.After(inquiryPatience)
			default:
				l.concludeGone(func() Fate { return Fate{Cause: errUnsure, verdict: l.newVerdictLocked(failure)} })
			}
		case <-m.ctx.Done():
			return
		}
	}
}

// askLocked asks the witnesses about the missing rank, unless they are those that were asked
// before. It reports whether one is connected to it, and whether all have answered. A witness
// that is closing does not count until it has passed on what it knows, which may be to either side.
func (l *Link) askLocked(before []*Link) (asked []*Link, connected, answered bool) {
	asked, answered = l.mesh.nearestLocked(l.rank, func(*Link) bool { return true }), true
	for _, witness := range asked {
		if !slices.Equal(asked, before) {
			delete(witness.answers, l.rank)
			witness.Signal(wire.KindAsk, uint64(l.rank))
		}
		said, ok := witness.answers[l.rank]
		answered = answered && ok && witness.Fate() == nil
		connected = connected || said == wire.RankConnected
	}
	return asked, connected, answered
}

// concludeGone ends a link that never had a connection, unless the peer has just made one.
// It calls fate under the mesh's lock.
func (l *Link) concludeGone(fate func() Fate) {
	l.recvMu.Lock()
	defer l.recvMu.Unlock()
	m := l.mesh
	m.mu.Lock()
	if l.adopted {
		m.mu.Unlock()
		return
	}
	l.endLocked()
	f := fate()
	m.mu.Unlock()
	l.depart(f)
}

// concludeUnreachable fails the calls that wait for a rank that may be alive. A later call dials again.
func (l *Link) concludeUnreachable(failure error) {
	l.recvMu.Lock()
	defer l.recvMu.Unlock()
	pending := false
	l.mesh.update(func() {
		pending = !l.adopted && !l.ended
		l.inquiring, l.unreachable = false, pending
	})
	if errors.Is(failure, ErrPeerGone) {
		failure = errors.New("it is running, since another rank is connected to it, but it refuses us: " + failure.Error())
	}
	if pending {
		l.fail(failure)
	}
}
