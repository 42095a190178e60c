package link

import (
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
// itself included. Whoever has a dial refused asks the witnesses, which are the nearest living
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

// inquire finds out why a rank has refused our dial, and tells the handlers.
//
// A witness may take a dead rank for connected: the end of a connection can reach it a little
// after the refusal has reached us. So that answer counts only when it is given a second time,
// after a pause. If the witnesses are slow, the calls that wait fail without knowing how the
// rank went, and the inquiry goes on.
func (l *Link) inquire(refusal error) {
	m := l.mesh
	impatient := time.After(inquiryPatience)
	var asked []*Link
	vouched := false // a witness said that it lives, before the pause
	for {
		m.mu.Lock()
		changed, adopted, state := m.changed, l.adopted, wire.RankClosed
		settled := m.closed.has(l.rank) || m.died.has(l.rank)
		if !settled {
			asked, state, settled = l.askLocked(asked)
		}
		if state == wire.RankConnected && l.doubtedLocked() {
			state, settled = wire.RankUnknown, true // it lives, but it has given us up
		}
		m.mu.Unlock()
		switch {
		case adopted: // the rank has dialled us
			return
		case state == wire.RankConnected && vouched:
			l.concludeUnreachable(refusal)
			return
		case state != wire.RankConnected && settled:
			m.drain()
			l.concludeGone(func() Fate { return l.fateLocked(refusal) })
			return
		}
		select {
		case <-changed:
		case <-impatient:
			if state == wire.RankConnected {
				vouched, asked, impatient = true, nil, time.After(inquiryPatience)
			} else if vouched {
				l.concludeUnreachable(refusal)
				return
			} else {
				l.concludeGone(func() Fate { return Fate{Cause: errUnsure, verdict: l.newVerdictLocked(refusal)} })
			}
		case <-m.ctx.Done():
			return
		}
	}
}

// askLocked asks the witnesses about the missing rank, unless they are those that were asked
// before. It returns Connected if one has said that, and whether all have answered. A witness
// that is closing does not count until it has passed on what it knows, which may be to either side.
func (l *Link) askLocked(before []*Link) (asked []*Link, state wire.RankState, answered bool) {
	asked, answered = l.mesh.nearestLocked(l.rank, func(*Link) bool { return true }), true
	for _, witness := range asked {
		if !slices.Equal(asked, before) {
			delete(witness.answers, l.rank)
			witness.Signal(wire.KindAsk, uint64(l.rank))
		}
		said, ok := witness.answers[l.rank]
		answered = answered && ok && witness.Fate() == nil
		if said == wire.RankConnected {
			state = said
		}
	}
	return asked, state, answered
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

// concludeUnreachable fails the calls that wait for a living rank. A later call dials again.
func (l *Link) concludeUnreachable(refusal error) {
	l.recvMu.Lock()
	defer l.recvMu.Unlock()
	pending := false
	l.mesh.update(func() {
		pending = !l.adopted && !l.ended
		l.inquiring, l.unreachable = false, pending
	})
	if pending {
		l.fail(fmt.Errorf("it is running, since another rank is connected to it, but it refuses us: %s", refusal.Error()))
	}
}
