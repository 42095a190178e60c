package p2p

import (
	"github.com/gomca/gomca/framework/internal/heap"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/list"
	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// An offered message stays at its sender until it has a receive. The receiver then
// grants a range of it, and the sender streams that:
//
//	Offer ->    <- Grant    Data ->    Data ->
//
// The last piece is the commit point: until it goes, the sender can Cancel, and then the
// send has succeeded. So a receive that was granted only a part cannot give its message
// back. One that may be cancelled and has too little room therefore takes the whole
// message into a private buffer.

// An inbound is the receiving side of a message that is not whole in one frame, or is
// early. The link's receive lock guards it. It is reused only for the same peer, so
// that lock is the right one even for a caller who finds it reused.
type inbound struct {
	peer    *peer
	context *Context // nil while it is spare
	message *message
	receive *request // guarded by the context's lock; nil while the message has none
	id      uint64   // of its offer, or 0

	stage inboundStage
	// The bytes from have to end are on their way into buf, which is the receive's
	// buffer if inPlace is set and otherwise the message's.
	buf       []byte
	have, end int
	inPlace   bool
	saving    bool // a cancelled receive is copying its bytes to the message's buffer
	path      path

	direct inboundDirect

	byID, byPlace match.Node[inbound]
	place         uint64
}

type inboundStage uint8

const (
	announced inboundStage = iota // nothing has been asked for
	arriving                      // pieces are coming
	pulling                       // we are copying from the sender's memory
	awaiting                      // the sender has the next move in a direct copy
	arrived                       // all that was asked for is here for good
)

// inboundDirect is the part of an inbound that only direct.go uses.
type inboundDirect struct {
	slot       link.Slot
	unclaimed  list.Node[*inbound]
	region     transport.Region // the sender's buffer, if it has offered that
	word       link.StateWord
	senderIdle bool             // the sender has nothing to do but this message
	shared     transport.Region // our buffer, if the sender was invited to write it
	copied     bool             // the sender has written its half
}

const (
	maxSpareTransfers = 64
	// maxSpill is the longest message that a receive with too little room takes whole.
	maxSpill = 256 << 20
)

// newInboundLocked starts to follow a message.
func (p *peer) newInboundLocked(c *Context, m *message, id uint64) *inbound {
	var in *inbound
	if n := len(p.spareInbounds) - 1; n >= 0 {
		in, p.spareInbounds = p.spareInbounds[n], p.spareInbounds[:n]
	} else {
		in = &inbound{peer: p}
		in.direct.slot.Item, in.direct.unclaimed.Item = in, in
	}
	in.context, in.message, in.id, m.inbound = c, m, id, in
	in.stage, in.have, in.end, in.inPlace, in.path = announced, 0, 0, false, byPipeline
	p.inbounds.Insert(&in.byID, in, id, m.order)
	return in
}

// retire ends an inbound that neither a message nor a receive refers to any more.
func (in *inbound) retire() {
	p := in.peer
	p.inbounds.Remove(&in.byID)
	if in.byPlace.Filed() {
		p.early.Remove(&in.byPlace)
	}
	in.endDirect()
	if p.eager == in {
		p.eager = nil
	}
	if p.filling == in {
		p.filling = nil
	}
	in.context, in.message, in.buf = nil, nil, nil
	if !in.saving && len(p.spareInbounds) < maxSpareTransfers {
		p.spareInbounds = append(p.spareInbounds, in)
	}
}

func (in *inbound) lockAndAdvance() {
	in.peer.link.Lock()
	defer in.peer.link.Unlock()
	in.advance()
}

// advance takes the next step for a message that has got a receive, or whose bytes have
// arrived. It does nothing if there is no step to take.
func (in *inbound) advance() {
	c, m := in.context, in.message
	if c == nil || in.saving || in.stage != announced && in.stage != arrived {
		return
	}
	c.mu.Lock()
	r := in.receive
	switch {
	case r == nil && in.stage == arrived && !m.early:
		m.inbound, m.path = nil, in.path
		c.mu.Unlock()
		in.retire()
	case r == nil:
		c.mu.Unlock()
	case in.stage == arrived:
		envelope, size := m.envelope, m.size
		r.inbound, in.receive, m.inbound = nil, nil, nil
		if in.inPlace {
			c.spareMessages.put(m)
		} else {
			r.message = m
		}
		c.mu.Unlock()
		in.peer.notePath(in.path)
		in.retire()
		r.finishReceive(envelope, size)
	default:
		c.mu.Unlock()
		in.fetch(r)
	}
}

// fetch asks for the bytes of an offered message that a receive needs.
func (in *inbound) fetch(r *request) {
	m := in.message
	short := r.room(m.size) < m.size
	if short && r.ctx.Done() != nil && m.size <= maxSpill {
		m.data = make([]byte, m.size)
		in.buf = m.data
	} else {
		in.buf, in.inPlace = r.buffer(m.size), true
	}
	in.end = len(in.buf)
	if short || !in.startDirect(r) {
		in.grant(false)
	}
}

func (in *inbound) grant(contested bool) {
	in.stage = arriving
	in.peer.link.Post(wire.Grant{ID: in.id, From: in.have, To: in.end, Contested: contested}.Encode())
}

// onPiece stores the next piece of the message.
func (in *inbound) onPiece(piece []byte) error {
	if in.stage != arriving || len(piece) > in.end-in.have {
		return wire.Violation("a piece of %d bytes that nobody asked for", len(piece))
	}
	in.direct.unclaimed.Remove()
	in.peer.filling = in
	in.filled(in.peer.link.CopyOut(in.buf[in.have:in.end], piece))
	return nil
}

func (in *inbound) filled(n int) {
	if in.have += n; in.have == in.end {
		in.arrive()
	}
}

// arrive is called when the bytes that were asked for are in place, and committed.
func (in *inbound) arrive() {
	p := in.peer
	in.stage = arrived
	p.countReceived(in.message.size)
	if p.eager == in {
		p.eager = nil
	}
	p.filling = nil
	in.advance()
}

// giveBack cancels a receive, and has its message matched again. The transfer goes on
// in a private buffer. If only a part was granted, it leaves the receive to finish. It reports
// false if the receive is no longer this inbound's.
func (in *inbound) giveBack(c *Context, r *request, cause error) bool {
	l := in.peer.link
	l.Lock()
	defer l.Unlock()
	c.mu.Lock()
	ours := r.inbound == in
	tooLate := ours && in.inPlace && len(in.buf) < in.message.size
	if !ours || tooLate {
		c.mu.Unlock()
		return ours
	}
	r.inbound, in.receive = nil, nil
	c.mu.Unlock()
	if in.inPlace {
		in.save()
	}
	if in.context != nil { // unless the sender has taken it back meanwhile
		c.mu.Lock()
		if c.Err() == nil {
			c.arriveLocked(in.message)
		}
		c.mu.Unlock()
		in.advance()
	}
	r.finish(cause)
	return true
}

// save moves the transfer out of the receive's buffer. It lets go of the link's lock
// while it copies what has arrived.
func (in *inbound) save() {
	received, private := in.buf[:in.have], make([]byte, len(in.buf))
	in.message.data, in.buf, in.inPlace, in.saving = private, private, false, true
	in.peer.link.Unlock()
	heap.Copy(private, received)
	in.peer.link.Lock()
	in.saving = false
}

// drop discards a message that will never be whole. Its receive is posted again, or
// fails if there is a cause.
func (in *inbound) drop(cause error) {
	c, m := in.context, in.message
	c.mu.Lock()
	defer c.mu.Unlock()
	if m.entry.Filed() {
		c.tableOf(m).Remove(&m.entry)
	}
	m.peer.repay(m.cost)
	r := in.receive
	in.receive = nil
	in.retire()
	switch {
	case r == nil:
	case cause != nil:
		r.inbound = nil
		c.blame(r, m.envelope.Source(), &link.PeerError{Rank: m.envelope.Source(), Err: cause})
	default:
		r.inbound = nil
		c.repostLocked(r)
	}
}
