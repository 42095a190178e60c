package p2p

import (
	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// This file handles the frames that a message's sender sends.

// resolve returns the tag space of a peer's message, and its source and tag. The tag space is nil if
// nobody will ever receive it.
func (p *peer) resolve(e wire.Envelope) (*TagSpace, match.Pattern) {
	id := int(e.TagSpace / wire.TagSpaces)
	if id >= len(p.bindings) || p.bindings[id].group == nil {
		return nil, 0
	}
	b := &p.bindings[id]
	ts := &b.group.spaces[e.TagSpace%wire.TagSpaces]
	if ts.discards {
		return nil, 0
	}
	return ts, match.NewPattern(b.source, int(e.Tag))
}

// onEager handles the first frame of a message that comes unasked. It charges the message's credit, and
// takes what credit the frame returns. A message with more pieces to come joins the table with an inbound,
// like an offer that has been granted. A whole one goes straight into the buffer of a receive that waits
// for it, or else into a buffer of our own, and keeps its credit until it is received.
func (p *peer) onEager(h transport.Header, piece []byte) error {
	f, ok := wire.ParseEager(h, len(piece))
	if !ok || p.eager != nil {
		return wire.Violation("a malformed message")
	}
	credit := cost(f.Size)
	if err := p.receiveWindow.charge(credit); err != nil {
		return err
	}
	if f.Credit != 0 {
		p.onCredit(f.Credit)
	}
	ts, envelope := p.resolve(f.Envelope)
	if ts == nil {
		p.freeCredit(credit)
		return nil
	}
	if len(piece) < f.Size {
		m := ts.newMessage(p, envelope, f.Size)
		m.holdsCredit, p.eager = true, m
		m.newInbound()
		ts.announce(m)
		return p.onData(wire.Data(0, 0), piece)
	}
	p.countReceived(f.Size)
	if r := ts.waitingReceive(envelope); r != nil {
		ts.receives.Remove(&r.entry)
		p.link.CopyOut(r.buffer(f.Size), piece)
		p.notePath(byEager)
		p.freeCredit(credit)
		r.finishReceive(envelope, f.Size)
		return nil
	}
	m := ts.newMessage(p, envelope, f.Size)
	m.holdsCredit, m.path, m.data = true, byEager, p.endpoint.buffers.get(f.Size)
	p.link.CopyOut(m.data.bytes, piece)
	ts.announce(m)
	return nil
}

// onOffer handles the announcement of a message whose bytes are still with the sender.
func (p *peer) onOffer(h transport.Header, payload []byte) error {
	f, err := wire.ParseOffer(h, payload)
	if err != nil {
		return err
	}
	if _, ok := p.link.PeerWord(f.Word, f.ID); !ok || p.offers.items[f.ID] != nil {
		return wire.Violation("a malformed offer")
	}
	ts, envelope := p.resolve(f.Envelope)
	if ts == nil || ts.Err() != nil { // the sender hears of that from the group
		return nil
	}
	m := ts.newMessage(p, envelope, f.Size)
	m.setOffer(&f)
	p.offers.add(f.ID, m)
	ts.announce(m)
	return nil
}

// find returns the message that a frame names, or nil if that has been dropped.
func (p *peer) find(id uint64) *message {
	if id == 0 {
		return p.eager
	}
	return p.offers.items[id]
}

// onData handles a piece of a message. The first piece of a short offer may come unasked, and then says what
// credit it has taken; that may cross a Grant of ours, so the message may have an inbound already. The
// pieces of a message that we have dropped are ignored, but their credit goes back.
func (p *peer) onData(h transport.Header, piece []byte) error {
	id, credit := wire.ParseData(h)
	m := p.find(id)
	if err := p.receiveWindow.charge(credit); err != nil {
		return err
	}
	switch {
	case m == nil:
		p.freeCredit(credit)
		return nil
	case credit != 0 && m.kind == wire.Short && !m.holdsCredit && credit == cost(m.size):
		m.holdsCredit = true
		if m.inbound == nil {
			m.newInbound()
		}
	case credit != 0 || m.inbound == nil:
		return wire.Violation("a piece that nobody asked for")
	}
	return m.inbound.onPiece(piece)
}

// onSenderSignal handles the sender's other frames about a message.
func (p *peer) onSenderSignal(kind wire.Kind, id uint64) error {
	switch m := p.find(id); {
	case m == nil:
	case kind == wire.KindCancel:
		ts := m.space
		m.drop()
		ts.settle()
	case kind != wire.KindConfirm && m.inbound != nil:
		m.inbound.onHalf(kind == wire.KindCopied)
	case kind == wire.KindConfirm && m.inbound != nil && m.inbound.stage == awaitAnswer:
		m.inbound.arrive()
	default:
		return wire.Violation("a frame of kind %d out of turn", kind)
	}
	return nil
}
