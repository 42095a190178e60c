package p2p

import (
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/progress"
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

const (
	// maxLockedCopy is the longest message that is copied under its context's lock.
	maxLockedCopy = 4 << 10
	// maxRun bounds the messages that are handled while that lock is held.
	maxRun = 64
)

// A recentContext is where the peer's latest eager message went.
type recentContext struct {
	context *Context
	channel uint64 // 0 if there is none
	source  int
}

// isWhole reports whether a frame is a whole eager message for a context, which it makes recent.
func (p *peer) isWhole(h transport.Header, payload []byte) bool {
	return (wire.Channel(h) == p.recent.channel || p.resolveRecent(h)) && wire.IsWhole(h, payload) && p.eager == nil
}

func (p *peer) resolveRecent(h transport.Header) bool {
	f, _ := wire.ParseEager(h, nil)
	c, envelope := p.resolve(f.Envelope)
	if c == nil || wire.KindOf(h) != wire.KindEager {
		return false
	}
	p.recent = recentContext{c, wire.Channel(h), envelope.Source()}
	return true
}

// Eager implements [link.MessageHandler].
func (p *peer) Eager(h transport.Header, payload []byte, until *progress.Event) (bytes int) {
	if !p.isWhole(h, payload) || len(payload) > maxLockedCopy {
		if err := p.startEager(h, payload); err != nil {
			p.link.Fail(err)
		}
		return len(payload)
	}
	c := p.recent.context
	c.mu.Lock()
	bytes = p.receiveRunLocked(c, h, payload, until)
	c.mu.Unlock()
	return bytes
}

// receiveRunLocked handles a short message for the recent context, and those that follow it.
func (p *peer) receiveRunLocked(c *Context, h transport.Header, payload []byte, until *progress.Event) (bytes int) {
	for run := maxRun; ; run-- {
		var due bool
		size, envelope := len(payload), match.NewPattern(p.recent.source, wire.EagerTag(h))
		r := c.posted.First()
		if r != nil && r.pattern.Matches(envelope) && c.early.Empty() && r.ctx.Err() == nil {
			c.posted.RemoveFirst()
		} else if !c.posted.Empty() {
			r = c.receiveForLocked(envelope, false)
		}
		switch {
		case r == nil:
			p.keepWholeLocked(c, envelope, payload)
			if credit := wire.EagerCredit(h); credit != 0 {
				p.addCredit(credit)
			}
		case r.op == opReceive && r.hold == nil && size <= len(r.buf): // all that fill would do
			due = p.consumed(size, wire.EagerCredit(h))
			r.status = Status{Source: envelope.Source(), Tag: envelope.Tag(), Size: size}
			p.link.CopyOut(r.buf, payload)
			c.endpoint.poller.Complete(&r.done)
		default:
			due = p.consumed(size, wire.EagerCredit(h))
			r.fill(p.link, envelope, payload)
		}
		if due {
			p.settle(wire.EagerCredit(h))
		}
		if bytes += size; run == 0 || until.Done() {
			return bytes
		}
		var ok bool
		if h, payload, ok = p.link.Next(); !ok {
			return bytes
		}
		if wire.Channel(h) != p.recent.channel || !wire.IsWhole(h, payload) || len(payload) > maxLockedCopy {
			p.link.PutBack(h, payload)
			return bytes
		}
	}
}

// fill finishes a receive with a whole message, from the frame that is being handled.
func (r *request) fill(l *link.Link, envelope match.Pattern, payload []byte) {
	l.CopyOut(r.buffer(len(payload)), payload)
	r.finishReceive(envelope, len(payload))
}

// keepWholeLocked files a message of one frame that has no receive.
func (p *peer) keepWholeLocked(c *Context, envelope match.Pattern, payload []byte) {
	cost := messageCost + len(payload)
	if err := p.charge(cost); err != nil {
		p.link.Fail(err)
		return
	}
	if c.failure.Load() != nil {
		p.repay(cost)
		return
	}
	m := c.newMessageLocked(p, envelope, len(payload))
	m.size, m.cost, m.path = len(payload), cost, byEager
	p.countReceived(len(payload))
	p.link.CopyOut(m.data, payload)
	c.keepLocked(m)
}

// startEager handles the first frame of any eager message.
func (p *peer) startEager(h transport.Header, piece []byte) error {
	f, ok := wire.ParseEager(h, piece)
	if !ok || p.eager != nil {
		return wire.Violation("a malformed message")
	}
	if f.Credit != 0 {
		defer p.addCredit(f.Credit)
	}
	cost := messageCost + f.Size
	c, envelope, err := p.admit(f.Envelope, cost)
	if c == nil {
		return err
	}
	r := c.receiveForLocked(envelope, false)
	if r != nil && len(piece) == f.Size {
		c.mu.Unlock()
		r.fill(p.link, envelope, piece)
		p.countReceived(f.Size)
		p.notePath(byEager)
		p.repay(cost)
		return nil
	}

	// A receive with too little room may be cancelled, so the whole message is kept for now.
	inPlace := r != nil && r.room(f.Size) == f.Size
	private := f.Size
	if inPlace {
		private = 0
	}
	m := c.newMessageLocked(p, envelope, private)
	m.size, m.cost = f.Size, cost
	in := p.newInboundLocked(c, m, 0)
	in.stage, in.buf, in.end, in.inPlace = arriving, m.data, f.Size, inPlace
	if len(piece) == f.Size {
		in.path = byEager
	}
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
	m := c.newMessageLocked(p, envelope, len(payload))
	m.size, m.cost = len(payload), messageCost+len(payload)
	p.countReceived(p.link.CopyOut(m.data, payload))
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
	m := c.newMessageLocked(p, envelope, 0)
	m.size, m.cost = f.Size, messageCost
	in := p.newInboundLocked(c, m, f.ID)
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
