package p2p

import (
	"fmt"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/match"
)

// A receive and a message pair up when each is the other's oldest match.
//
// If the message is whole, that ends both. Otherwise they are tied while its bytes move, and until
// then the match can be undone: either call may be cancelled, or the sender may die. So both stay
// in their tables. A later pair that one of them would part if it came free does not meet the rule,
// and so it waits, while every other pair goes on. Undoing a match only removes the call that was
// cancelled, and the rest meet just as if that call had never been made.
//
// A posted receive is therefore in one of four states:
//
//	waiting    no message matches it, or an older receive has the same pattern
//	contended  it is about to be tried, because a message matches it or it may have to fail
//	held up    it has been tried, and an older receive of another pattern matches its message too
//	tied       its message is on its way
//
// A probe is a receive that leaves its message in the table.

// waitingReceive returns the receive that a message which arrives now would pair up with, if that
// needs no more than taking the receive out of its table. The oldest receive that matches is the first
// of its pattern, so if it is waiting, no older message matches it.
func (ts *TagSpace) waitingReceive(envelope match.Pattern) *request {
	r := ts.receives.Match(envelope)
	if r == nil || r.inbound != nil || r.contended.Listed() || r.op == opProbe || r.ctx.Err() != nil {
		return nil
	}
	return r
}

// announce matches a message that has just been added to the table. Up to four patterns match it, and the
// oldest receive of each is contended. If that one is tied, the message may be the next of its run.
func (ts *TagSpace) announce(m *message) {
	if ts.receives.Match(m.entry.Pattern()) == nil {
		return
	}
	for _, r := range ts.receives.Firsts(m.entry.Pattern()) {
		if r != nil && r.inbound != nil {
			r.inbound.lookAhead()
		} else if r != nil {
			ts.contend(r)
		}
	}
	ts.tryContended()
}

// post adds a receive to the table, and matches it. It may be finished on return.
func (ts *TagSpace) post(r *request) {
	ts.receives.Add(&r.entry, r, r.pattern)
	if !ts.messages.Empty() || ts.group.departed > 0 || ts.Err() != nil {
		ts.contend(r)
		ts.tryContended()
	}
}

// unpost takes a receive out of the table. The next receive with its pattern may have a message, so that
// one is contended, and settle must follow.
func (ts *TagSpace) unpost(r *request) {
	r.contended.Remove()
	if next := ts.receives.Next(&r.entry); next != nil {
		ts.contend(next)
	}
	ts.receives.Remove(&r.entry)
}

// contend lists a receive to be tried, unless it is tied or has finished.
func (ts *TagSpace) contend(r *request) {
	if r.inbound == nil && r.entry.Filed() {
		r.contended.Remove()
		ts.contended.PushBack(&r.contended)
	}
}

func (ts *TagSpace) contendHeldUp() {
	for ts.heldUp.Front() != nil {
		ts.contend(ts.heldUp.Front().Item)
	}
}

// settle pairs up or fails every receive that can be. It follows whatever takes a receive or a message
// out of its table, or unties the two, since that may be what another receive was waiting for.
func (ts *TagSpace) settle() {
	ts.contendHeldUp()
	ts.tryContended()
}

// tryContended tries receives until none is contended. A new receive or message is the youngest in its
// table, so it changes nothing for the receives that are held up, however many they are. Those are
// tried again only after a pass in which some receive has finished or been tied.
func (ts *TagSpace) tryContended() {
	for ts.contended.Front() != nil {
		changed := false
		for n := ts.contended.Front(); n != nil; n = ts.contended.Front() {
			r := n.Item
			ts.try(r)
			changed = changed || r.inbound != nil || !r.entry.Filed()
		}
		if changed {
			ts.contendHeldUp()
		}
	}
}

// try moves a contended receive to its next state. It finds the receive's oldest message, and then that
// message's oldest receive, the rival. If the receive is its own rival, the two pair up. Otherwise it
// must wait for the rival. Only the oldest receive of a pattern is held up for that; the others go back
// to waiting, and unpost contends each of them when the one before it leaves.
func (ts *TagSpace) try(r *request) {
	r.contended.Remove()
	if err := r.ctx.Err(); err != nil {
		ts.failReceive(r, noRank, err)
		return
	}
	m := ts.messages.Match(r.pattern)
	if m == nil || ts.Err() != nil && (ts.discards || !m.whole()) {
		ts.failIfUnmatchable(r)
		return
	}
	rival := ts.receives.Match(m.entry.Pattern())
	if rival == r {
		ts.pair(r, m)
		return
	}
	if ts.receives.First(r.pattern) == r {
		ts.heldUp.PushBack(&r.contended)
	} else if rival.inbound != nil {
		rival.inbound.lookAhead()
	}
}

// pair gives a message to a receive, when each is the other's oldest match. A probe, or a receive of a
// whole message, finishes here. Any other receive is tied to the message.
//
// A receive that cannot be cancelled never gives its message back, so that message leaves the table at
// once, and holds up no other receive. The exception is a message whose pieces are being discarded,
// because a receive has given it back. It is matched afresh after the last of them, and so must stay.
func (ts *TagSpace) pair(r *request, m *message) {
	if r.op != opProbe && !m.whole() {
		if r.ctx.Done() == nil && (m.inbound == nil || m.inbound.place != discarded) {
			ts.messages.Remove(&m.entry)
		}
		m.tie(r)
		return
	}
	envelope, size := m.entry.Pattern(), m.size
	if r.op != opProbe {
		m.peer.notePath(m.path)
		r.data = m.free()
	}
	ts.unpost(r)
	r.finishReceive(envelope, size)
}

var errAllGone = fmt.Errorf("%w, as is every other rank", link.ErrPeerGone)

// failIfUnmatchable is for a contended receive that has no message. It fails the receive if none can
// come, or if it is the one to report a death. Otherwise the receive goes back to waiting.
func (ts *TagSpace) failIfUnmatchable(r *request) {
	g, source := ts.group, r.pattern.Source()
	switch {
	case ts.Err() != nil:
		ts.failReceive(r, noRank, ts.Err())
	case source != Any && g.members[source].fate != nil:
		ts.failReceive(r, source, g.failure(source))
	case source == Any && len(ts.deaths) > 0:
		source, ts.deaths = ts.deaths[0], ts.deaths[1:]
		ts.failReceive(r, source, g.failure(source))
	case source == Any && g.allOthersGone():
		ts.failReceive(r, noRank, &link.PeerError{Rank: (g.rank + 1) % len(g.members), Err: errAllGone})
	}
}

// failReceive finishes a receive that is not tied. Its status names the member that caused the
// failure, or noRank. Settle must follow.
func (ts *TagSpace) failReceive(r *request, rank int, err error) {
	ts.unpost(r)
	r.status.Source = rank
	r.finish(err)
}
