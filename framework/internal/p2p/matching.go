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
// A posted receive is therefore in one of three states:
//
//	waiting    no message matches it, or an older receive has the same pattern
//	contended  it is listed for settle, because a message matches it or it may have to fail
//	tied       its message is on its way
//
// A probe is a receive that leaves its message in the table.

// waitingReceive returns the receive that a message which arrives now would pair up with, if that
// needs no more than taking the receive out of its table.
func (c *Context) waitingReceive(envelope match.Pattern) *request {
	r := c.receives.Match(envelope)
	if r == nil || r.inbound != nil || r.contended.Listed() || r.op == opProbe || r.ctx.Err() != nil {
		return nil
	}
	return r
}

// announce matches a message that has just been added to the table.
func (c *Context) announce(m *message) {
	if c.receives.Match(m.entry.Pattern()) == nil {
		return
	}
	for _, r := range c.receives.Firsts(m.entry.Pattern()) {
		if r != nil && r.inbound != nil {
			r.inbound.lookAhead()
		} else if r != nil {
			c.contend(r)
		}
	}
	c.settle()
}

// post adds a receive to the table, and matches it. It may be finished on return.
func (c *Context) post(r *request) {
	c.receives.Add(&r.entry, r, r.pattern)
	if !c.messages.Empty() || c.group.departed > 0 || c.Err() != nil {
		c.contend(r)
		c.settle()
	}
}

// unpost takes a receive out of the table. If it may have been in another's way, settle must follow.
func (c *Context) unpost(r *request) {
	if r.inbound != nil || r.contended.Listed() {
		r.contended.Remove()
		if next := c.receives.Next(&r.entry); next != nil {
			c.contend(next)
		}
	}
	c.receives.Remove(&r.entry)
}

// contend lists a receive for settle, unless it is tied.
func (c *Context) contend(r *request) {
	if r.inbound == nil && !r.contended.Listed() && r.entry.Filed() {
		c.contended.PushBack(&r.contended)
	}
}

// settle pairs up or fails every contended receive that can be. One that stays listed is held up by
// a tie, and only the oldest of each pattern stays, so the list is short however many wait.
func (c *Context) settle() {
	for n := c.contended.Front(); n != nil; {
		if heldUp := c.try(n.Item); heldUp {
			n = n.Next()
		} else {
			n = c.contended.Front() // that may have freed any other
		}
	}
}

// try takes the next step for a contended receive. It reports whether the receive stays listed, in
// which case nothing has changed in the tables.
func (c *Context) try(r *request) (heldUp bool) {
	if err := r.ctx.Err(); err != nil {
		c.failReceive(r, Any, err)
		return false
	}
	m := c.messages.Match(r.pattern)
	if m == nil || c.Err() != nil && (c.discards || !m.whole()) {
		c.failIfHopeless(r)
		return false
	}
	switch rival := c.receives.Match(m.entry.Pattern()); {
	case rival == r:
		c.pair(r, m)
	case rival.inbound != nil && rival.pattern == r.pattern:
		r.contended.Remove()
		rival.inbound.lookAhead()
	case c.receives.First(r.pattern) != r:
		r.contended.Remove() // unpost lists it again when its turn comes
	default:
		return true
	}
	return false
}

// pair gives a message to a receive, when each is the other's oldest match.
func (c *Context) pair(r *request, m *message) {
	if r.op != opProbe && !m.whole() {
		r.contended.Remove()
		if r.ctx.Done() == nil {
			c.messages.Remove(&m.entry) // it will never be given back, so it is in nobody's way
		}
		m.tie(r)
		return
	}
	envelope, size := m.entry.Pattern(), m.size
	if r.op != opProbe {
		m.peer.notePath(m.path)
		r.data = m.free()
	}
	c.unpost(r)
	r.finishReceive(envelope, size)
}

var errAllGone = fmt.Errorf("%w, as is every other rank", link.ErrPeerGone)

// failIfHopeless is for a contended receive that has no message. It fails the receive if none can
// come, or if it is the one to report a death. Otherwise the receive goes back to waiting.
func (c *Context) failIfHopeless(r *request) {
	g, source := c.group, r.pattern.Source()
	switch {
	case c.Err() != nil:
		c.failReceive(r, Any, c.Err())
	case source != Any && g.members[source].fate != nil:
		c.failReceive(r, source, g.failure(source))
	case source == Any && len(c.deaths) > 0:
		source, c.deaths = c.deaths[0], c.deaths[1:]
		c.failReceive(r, source, g.failure(source))
	case source == Any && g.allOthersGone():
		c.failReceive(r, Any, &link.PeerError{Rank: (g.rank + 1) % len(g.members), Err: errAllGone})
	default:
		r.contended.Remove()
	}
}

// failReceive finishes a receive that is not tied, because of a member or of Any. Settle must follow.
func (c *Context) failReceive(r *request, rank int, err error) {
	c.unpost(r)
	r.status.Source = rank
	r.finish(err)
}
