package p2p

import (
	"math"

	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/wire"
)

// Credit bounds the memory that one peer's unexpected messages take. A sender spends it
// on each message, and the receiver returns it when the message meets its receive. A
// sender without credit holds its messages back (backlog.go). This file is the
// receiver's side.
//
// The receiver may be waiting for a held message, and so never take the earlier ones
// that would return credit. So the sender lists the tags that it holds. The receiver
// answers with Want if a receive has such a tag, and also sends Want for each receive
// that it posts while the sender is blocked. The sender then sends the first message
// with that tag, credit or not, and lists the tag again if it holds more. It may add others,
// and overdraw its credit by half a window for those.
//
// Such a message is early if it has overtaken others of its context. A receive for any
// tag must not see it before those, so it is kept apart until the sender says Turn.

const (
	// messageCost is the credit that a message takes beyond the bytes that it brings.
	messageCost = 192
	// minPiggyback is the least credit that a message takes back to the peer.
	minPiggyback = 32 << 10
	// maxWanted bounds the Wants that are remembered, so as not to repeat them.
	maxWanted = 1 << 10
)

var errOverdrawn = wire.Violation("it sent beyond its credit")

// charge accounts for a message that has arrived.
func (p *peer) charge(cost int) error {
	if p.charged += int64(cost); p.charged > p.allowed.Load()+int64(p.endpoint.window) {
		return errOverdrawn
	}
	return nil
}

// consumed accounts for an eager message that never waited here. It gathers their credit
// under the receive lock for a while, since repay takes an atomic operation. It reports
// whether settle must follow.
func (p *peer) consumed(size, returned int) (due bool) {
	p.countReceived(size)
	p.gathered += messageCost + size
	return p.gathered >= p.gatherLimit || returned != 0 || p.lastPath.Load() != uint32(byEager)
}

// settle repays what has been gathered, and takes the credit that a message has returned.
func (p *peer) settle(returned int) {
	p.notePath(byEager)
	p.charged += int64(p.gathered)
	p.repay(p.gathered)
	p.gathered = 0
	if returned != 0 {
		p.addCredit(returned)
	}
}

// returningLocked takes the credit that our next message should bring back. If that is not
// sent after all, keepOwing must follow.
func (p *peer) returningLocked() int {
	if p.owed.Load() < minPiggyback {
		return 0
	}
	return p.takeOwed()
}

func (p *peer) takeOwed() int {
	owed := p.owed.Swap(0)
	p.allowed.Add(owed)
	return int(owed)
}

func (p *peer) keepOwing(credit int) {
	p.allowed.Add(-int64(credit))
	p.owed.Add(int64(credit))
}

// repay returns a message's credit: with our own next message, or when a quarter of the
// window is owed. It needs no lock.
func (p *peer) repay(cost int) {
	if p.owed.Add(int64(cost)) < int64(p.endpoint.window/4) {
		return
	}
	if owed := p.takeOwed(); owed > 0 {
		p.link.Signal(wire.KindCredit, uint64(owed))
	}
}

// want asks a peer that is blocked for a message, unless that has been done since it
// last listed the tag. Group is the peer's serial number. It needs no lock.
func (p *peer) want(group uint64, context, tag int) {
	want := wire.Want{Group: group, Envelope: wire.Envelope{Context: uint32(context), Tag: int32(tag)}}
	p.wantedMu.Lock()
	repeated := p.wanted[want]
	if p.wanted == nil {
		p.wanted = map[wire.Want]bool{}
	} else if len(p.wanted) >= maxWanted {
		clear(p.wanted)
	}
	p.wanted[want] = true
	p.wantedMu.Unlock()
	if !repeated {
		p.allowed.Add(int64(p.endpoint.window/4 + messageCost))
		p.link.Post(want.Encode())
	}
}

func (p *peer) onHeld(payload []byte) error {
	var room [wire.MaxHeld]wire.Envelope
	held, err := wire.ParseHeld(room[:0], payload)
	if err != nil {
		return err
	}
	p.setBlocked(len(held) > 0)
	for _, e := range held {
		c, envelope := p.resolve(e)
		if c == nil {
			continue
		}
		group, tag := p.bindings[e.Context/wire.GroupContexts].serial, int(e.Tag)
		p.wantedMu.Lock()
		delete(p.wanted, wire.Want{Group: group, Envelope: wire.Envelope{Context: uint32(c.index), Tag: e.Tag}})
		p.wantedMu.Unlock()

		c.mu.Lock()
		fromAny := match.NewPattern(Any, tag)
		wanted := c.posted.Has(envelope) || c.posted.Has(fromAny) || c.probes.Has(envelope) || c.probes.Has(fromAny)
		c.mu.Unlock()
		if wanted {
			p.want(group, c.index, tag)
		}
	}
	return nil
}

func (p *peer) setBlocked(blocked bool) {
	switch {
	case p.blocked.Swap(blocked) == blocked:
	case blocked:
		p.endpoint.blockedPeers.Add(1)
	default:
		p.endpoint.blockedPeers.Add(-1)
	}
}

// key tells the context from every other of this rank, past or present.
func (c *Context) key() uint64 { return c.group.serial*wire.GroupContexts + uint64(c.index) }

// promote lets a context's early messages before a place take their turn.
func (p *peer) promote(c *Context, before uint64) {
	for in := p.early.First(c.key()); in != nil && in.place < before; in = p.early.First(c.key()) {
		p.early.Remove(&in.byPlace)
		m := in.message
		c.mu.Lock()
		unmatched := m.entry.Filed()
		if unmatched {
			c.early.Remove(&m.entry)
		}
		c.clock++
		m.early, m.order = false, c.clock
		if unmatched {
			c.arriveLocked(m)
		}
		c.mu.Unlock()
		in.advance()
	}
}

// promoteAll is for a member that will send nothing more in a group.
func (p *peer) promoteAll(g *Group) {
	for i := range g.contexts {
		p.promote(&g.contexts[i], math.MaxUint64)
	}
}
