package link

import (
	"cmp"
	"context"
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

// nearest walks round the ring from a rank, once in each direction, and returns the first link on each
// side that is wanted and may still answer. It starts a dial for those that have no connection. A walk
// ends at our own rank, so there may be fewer than two links, and both walks may find the same one.
func (m *Mesh) nearest(rank int, wanted func(*Link) bool) (links []*Link) {
	size := len(m.Links)
	for _, step := range []int{1, size - 1} {
		for r := (rank + step) % size; r != m.Rank; r = (r + step) % size {
			if l := &m.Links[r]; !l.unreachable && !l.finished && !l.inquiring && wanted(l) {
				l.connect()
				links = append(links, l)
				break
			}
		}
	}
	return links
}

// keepNeighbours returns the links to our nearest living rank on each side, and dials them if need be.
func (m *Mesh) keepNeighbours() []*Link {
	return m.nearest(m.Rank, func(l *Link) bool { return l.fate == nil && !l.hasClosed() })
}

// answer tells the peer what we know of a rank. It runs outside the monitor.
//
// Whatever the missing rank said, it said before it stopped listening, so we first read every connection.
// It may have said it on a dial of ours that we have yet to adopt, so before that we wait for those.
func (l *Link) answer(rank int) {
	m := l.mesh
	_ = m.await(m.ctx, func() bool { return !m.betweenHellos() }) // after our Close, none will be adopted
	m.Poller.Do(func() {
		m.drain()
		missing := &m.Links[rank]
		answer := wire.Answer{Rank: uint64(rank), Cause: missing.abortCause}
		switch {
		case missing.hasClosed():
			answer.State = wire.RankClosed
		case missing.died || missing.abortCause != "":
			answer.State = wire.RankDied
		case missing.connected():
			answer.State = wire.RankConnected
		}
		l.Post(answer.Encode())
	})
}

// noteAnswer records what a witness says of a rank. A Close or a death is final, so it is kept with
// that rank. Any other answer is only this witness's present view, and is kept with the witness.
func (l *Link) noteAnswer(answer wire.Answer) {
	switch missing := &l.mesh.Links[answer.Rank]; answer.State {
	case wire.RankClosed:
		missing.noteClosed()
	case wire.RankDied:
		missing.died, missing.abortCause = true, cmp.Or(answer.Cause, missing.abortCause)
	default:
		l.answers[missing.rank] = answer.State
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
	q := inquiry{Link: l, failure: failure, refused: errors.Is(failure, ErrPeerGone)}
	for over := false; !over; q.timedOut = true {
		ctx, cancel := context.WithTimeout(l.mesh.ctx, inquiryPatience)
		err := l.mesh.await(ctx, q.step)
		cancel()
		over = err == nil || l.mesh.ctx.Err() != nil
	}
}

// An inquiry is the state of inquire.
type inquiry struct {
	*Link
	failure       error
	refused       bool
	asked         []*Link // the witnesses
	reportedAlive bool    // one said that the rank lives, before the pause
	timedOut      bool    // inquiryPatience has passed since the last step
}

// step looks at what is known by now, and reports whether the inquiry is over. The first of these
// that applies decides:
//
//  1. The rank has dialled us, so there is nothing to find out.
//  2. It is gone, if it is known to have closed or died. It is also gone if it refused us and either
//     no witness is connected to it or its host is suspected.
//  3. It is unreachable, if the dial was no refusal or a witness has reported it alive before, once there
//     is an answer or the time is up. It may be alive, and a later call dials again.
//  4. It refused us, yet a witness still counts as connected when the time is up. That answer may be
//     stale, so the witnesses are asked once more.
//  5. The time is up and answers are missing. The handlers hear that it has either closed or died,
//     and the inquiry goes on.
func (q *inquiry) step() (over bool) {
	m, timedOut := q.mesh, q.timedOut
	q.timedOut = false
	known, connected, answered := q.hasClosed() || q.died, false, false
	if !known && !q.adopted {
		connected, answered = q.ask()
	}
	switch {
	case q.adopted: // the rank has dialled us
	case known, q.refused && answered && !connected, q.refused && connected && q.isSuspected(): // in the last case it has given us up
		m.drain()
		if !q.refused {
			q.failure = fmt.Errorf("%w, as another rank has seen", ErrPeerGone)
		}
		q.concludeGone(q.judge(q.failure))
	case (q.reportedAlive || !q.refused) && (connected || answered || timedOut):
		q.concludeUnreachable(q.failure)
	case timedOut && connected:
		q.reportedAlive, q.asked = true, nil
		return q.step()
	case timedOut && q.fate == nil:
		q.concludeGone(Fate{Cause: errUnsure, verdict: q.newVerdict(q.failure)})
		return false
	default:
		return false
	}
	return true
}

// ask asks the witnesses about the missing rank, unless they are those that were asked before. It
// reports whether one is connected to it, and whether all have answered. A witness that is closing
// does not count until it has passed on what it knows, which may be to either side.
func (q *inquiry) ask() (connected, answered bool) {
	before := q.asked
	q.asked, answered = q.mesh.nearest(q.rank, func(*Link) bool { return true }), true
	for _, witness := range q.asked {
		if !slices.Equal(q.asked, before) {
			delete(witness.answers, q.rank)
			witness.Post(wire.Signal(wire.KindAsk, uint64(q.rank)))
		}
		said, ok := witness.answers[q.rank]
		answered = answered && ok && witness.fate == nil
		connected = connected || said == wire.RankConnected
	}
	return connected, answered
}

// concludeGone ends a link that never had a connection, unless the peer has just made one.
func (l *Link) concludeGone(fate Fate) {
	if !l.adopted {
		l.retire()
		l.depart(fate)
	}
}

// concludeUnreachable fails the calls that wait for a rank that may be alive. A later call dials again.
func (l *Link) concludeUnreachable(failure error) {
	if errors.Is(failure, ErrPeerGone) {
		failure = errors.New("it is running, since another rank is connected to it, but it refuses us: " + failure.Error())
	}
	l.inquiring, l.unreachable = false, true
	l.mesh.noteChange()
	l.fail(failure)
}
