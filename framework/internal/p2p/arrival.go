package p2p

import (
	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// This file handles the frames with which messages begin.

// A binding is what a peer's id for a group stands for.
type binding struct {
	group  *Group // nil if we have closed it
	serial uint64 // the peer's for the group; 0 if the id has never been bound
	source int    // the peer's rank in it
}

// resolve returns the context and envelope of a peer's message. The context is nil if
// nobody will ever receive it.
func (p *peer) resolve(e wire.Envelope) (*Context, match.Pattern) {
	id := int(e.Context / wire.GroupContexts)
	if id >= len(p.bindings) || p.bindings[id].group == nil {
		return nil, 0
	}
	b := &p.bindings[id]
	return &b.group.contexts[e.Context%wire.GroupContexts], match.NewPattern(b.source, int(e.Tag))
}

// onEager gives a message that is whole, and has a receive with room for it, straight to that.
func (p *peer) onEager(h transport.Header, piece []byte) error {
	f, ok := wire.ParseEager(h, piece)
	if !ok || p.eager != nil {
		return wire.Violation("a malformed message")
	}
	c, envelope := p.resolve(f.Envelope)
	if c == nil {
		p.consumed(f)
		return nil
	}
	c.mu.Lock()
	r := c.receiveForLocked(envelope, false)
	if r == nil || len(piece) < f.Size {
		return p.startEagerAndUnlock(c, r, envelope, f, piece)
	}
	c.mu.Unlock()
	if f.Size <= len(r.buf) && r.op == opReceive {
		p.link.CopyOut(r.buf, piece)
		r.status = Status{Source: envelope.Source(), Tag: envelope.Tag(), Size: f.Size}
		r.finish(nil)
	} else {
		p.link.CopyOut(r.buffer(f.Size), piece)
		r.finishReceive(envelope, f.Size)
	}
	p.consumed(f)
	return nil
}

// startEagerAndUnlock handles a message that has no receive or is not whole.
func (p *peer) startEagerAndUnlock(c *Context, r *request, envelope match.Pattern, f wire.Eager, piece []byte) error {
	cost := messageCost + f.Size
	if f.Credit != 0 {
		defer p.addCredit(f.Credit)
	}
	if err := p.charge(cost); r == nil && (err != nil || c.Err() != nil) {
		c.mu.Unlock()
		p.repay(cost)
		return err
	}
	if len(piece) == f.Size {
		c.keepLocked(p.wholeMessageLocked(c, envelope, piece))
		c.mu.Unlock()
		return nil
	}

	// A receive with too little room may be cancelled, so the whole message is kept for now.
	inPlace := r != nil && r.room(f.Size) == f.Size
	private := f.Size
	if inPlace {
		private = 0
	}
	m := p.newMessageLocked(c, envelope, f.Size, private, cost)
	in := p.newInboundLocked(c, m, 0)
	in.stage, in.buf, in.end, in.inPlace = arriving, m.data, f.Size, inPlace
	if inPlace {
		in.buf = r.buffer(f.Size)
	}
	if r != nil {
		c.tieLocked(r, m)
	} else {
		c.keepLocked(m)
	}
	c.mu.Unlock()
	p.eager = in
	return in.onPiece(piece)
}

func (p *peer) newMessageLocked(c *Context, envelope match.Pattern, size, private, cost int) *message {
	m := c.spareMessages.get(private)
	c.clock++
	m.peer, m.envelope, m.size, m.order, m.cost, m.early = p, envelope, size, c.clock, cost, false
	return m
}

// wholeMessageLocked copies a message of one frame.
func (p *peer) wholeMessageLocked(c *Context, envelope match.Pattern, payload []byte) *message {
	m := p.newMessageLocked(c, envelope, len(payload), len(payload), messageCost+len(payload))
	m.path = byEager
	p.link.CopyOut(m.data, payload)
	p.countReceived(len(payload))
	return m
}

// admit charges for a message, and returns its context with the lock held. It returns
// nil if nobody will ever receive the message.
func (p *peer) admit(e wire.Envelope, cost int) (*Context, match.Pattern, error) {
	if err := p.charge(cost); err != nil {
		return nil, 0, err
	}
	c, envelope := p.resolve(e)
	if c != nil {
		c.mu.Lock()
		if c.Err() == nil {
			return c, envelope, nil
		}
		c.mu.Unlock()
	}
	p.repay(cost)
	return nil, 0, nil
}

func (p *peer) onEarly(h transport.Header, payload []byte) error {
	f, err := wire.ParseEarly(h, payload)
	if err != nil {
		return err
	}
	c, envelope, err := p.admit(f.Envelope, messageCost+len(payload))
	if c == nil {
		return err
	}
	m := p.wholeMessageLocked(c, envelope, payload)
	in := p.newInboundLocked(c, m, 0)
	in.stage, in.have, in.end, in.path = arrived, m.size, m.size, byEager
	in.announceAndUnlock(f.Place)
	return nil
}

func (p *peer) onOffer(h transport.Header, payload []byte) error {
	f, err := wire.ParseOffer(h, payload)
	if err != nil {
		return err
	}
	word, ok := p.link.PeerWord(f.Word, f.ID)
	if !ok || p.inbounds.First(f.ID) != nil {
		return wire.Violation("a malformed offer")
	}
	c, envelope, err := p.admit(f.Envelope, messageCost)
	if c == nil {
		return err
	}
	in := p.newInboundLocked(c, p.newMessageLocked(c, envelope, f.Size, 0, messageCost), f.ID)
	in.direct.region, in.direct.word, in.direct.senderIdle = f.Region, word, f.Waiting
	in.announceAndUnlock(f.Place)
	in.direct.senderIdle = false // by the time that a receive comes, it may be asleep
	return nil
}

// announceAndUnlock matches or keeps a new message, which is early unless its place is 0.
func (in *inbound) announceAndUnlock(place uint64) {
	c, m := in.context, in.message
	if place != 0 {
		m.early, in.place = true, place
		in.peer.early.Insert(&in.byPlace, in, c.key(), place)
	}
	c.arriveLocked(m)
	c.mu.Unlock()
	in.advance()
}
