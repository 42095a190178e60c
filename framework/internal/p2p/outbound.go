package p2p

import (
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// An outbound is the sending side of a message that could not go at once. The link's
// receive lock guards it.
type outbound struct {
	peer     *peer
	context  *Context
	request  *request
	to       int
	envelope wire.Envelope
	buf      []byte
	id       uint64
	waiting  bool // its caller has nothing else to do

	stage       outboundStage
	isOffer     bool
	cost        int    // the credit that it has taken
	place       uint64 // in the backlog's order; once it is queued, 0 unless it is early
	offset, end int    // the bytes that this side has yet to move

	region transport.Region // buf, if the receiver may copy it
	target transport.Region // the receive's buffer, if we are to copy into that
	word   link.StateWord

	slot  link.Slot
	byID  match.Node[outbound]
	entry match.Entry[outbound]
}

type outboundStage uint8

const (
	held outboundStage = iota
	queued
	streaming
	offered
	copying    // its half, into the receive's buffer
	confirming // only its Confirm has yet to go
)

func (p *peer) newOutbound(r *request, waiting bool) *outbound {
	var o *outbound
	if n := len(p.spareOutbounds) - 1; n >= 0 {
		o, p.spareOutbounds = p.spareOutbounds[n], p.spareOutbounds[:n]
	} else {
		o = &outbound{peer: p}
		o.slot.Item = o
	}
	o.context, o.request, o.to, o.buf, o.waiting = r.context, r, r.pattern.Source(), r.buf, waiting
	o.envelope = wire.Envelope{Context: r.context.number, Tag: int32(r.pattern.Tag())}
	o.id, o.cost = p.link.NewID(), 0
	r.outbound = o
	p.outbounds.Insert(&o.byID, o, o.id, o.id)
	return o
}

// queue decides how the message will go, takes its credit, and queues its first frame.
func (o *outbound) queue(early bool) {
	p := o.peer
	if !early {
		o.place = 0
	}
	o.isOffer = len(o.buf) > p.eagerLimit || early && len(o.buf) > p.link.Limits().Short
	o.prepareDirect()
	o.stage = queued
	if o.isOffer {
		p.endpoint.offers.Add(1)
		o.setCost(messageCost)
	} else {
		o.setCost(messageCost + len(o.buf))
	}
	p.link.Enqueue(&o.slot)
}

// setCost takes or gives back the difference from the credit that the message has.
func (o *outbound) setCost(cost int) {
	if p := o.peer; cost != o.cost {
		p.link.LockSend()
		p.credit, o.cost = p.credit+o.cost-cost, cost
		p.link.UnlockSend()
	}
}

// Advance implements [link.Item].
func (o *outbound) Advance() (n int, ok bool) {
	if err := o.request.ctx.Err(); err != nil {
		o.abandon(err)
		return 0, true
	}
	switch o.stage {
	case queued:
		return o.sendFirst()
	case streaming:
		return o.sendPiece()
	case copying:
		return o.copyPiece(), true
	default:
		if ok = o.peer.link.SendFrame(wire.Signal{Kind: wire.KindConfirm, Number: o.id}.Encode()); ok {
			o.succeed(directPath(o.region))
		}
		return 0, ok
	}
}

func (o *outbound) sendFirst() (n int, ok bool) {
	p, l := o.peer, o.peer.link
	if o.isOffer {
		offer := wire.Offer{
			Envelope: o.envelope, ID: o.id, Size: len(o.buf), Place: o.place,
			Region: o.region, Word: o.word.Number, Waiting: o.waiting,
		}
		if ok = l.SendFrame(offer.Encode()); ok {
			o.stage = offered
			l.Dequeue(&o.slot)
		}
		return 0, ok
	}
	n = min(len(o.buf), l.Limits().Short)
	if o.place != 0 {
		ok = l.Send(wire.Early{Envelope: o.envelope, Place: o.place}.Header(), o.buf)
	} else {
		l.LockSend()
		returning := p.returningLocked()
		ok = l.SendLocked(wire.EagerHeader(o.envelope.Context, int(o.envelope.Tag), len(o.buf), returning), o.buf[:n])
		if !ok {
			p.keepOwing(returning)
		}
		l.UnlockSend()
	}
	switch {
	case !ok:
	case n == len(o.buf):
		o.succeed(byEager)
	default:
		o.stage, o.offset, o.end = streaming, n, len(o.buf)
	}
	return n, ok
}

const (
	// firstPiece bounds the piece from which a receiver learns where the others will go.
	firstPiece = 32 << 10
	// finelyCut is the longest message that goes in short frames only. The receiver copies one
	// piece while we copy the next, and a few long pieces would overlap too little.
	finelyCut = 96 << 10
	// lastPiece is the least that is kept for the short frame with which a message ends.
	lastPiece = 1 << 10
)

func (o *outbound) sendPiece() (n int, ok bool) {
	l := o.peer.link
	limits := l.Limits()
	n = o.end - o.offset
	if n > limits.Short && o.end <= finelyCut {
		n = limits.Short
	} else if n > limits.Short {
		n = min(limits.Chunk, n-min(lastPiece, limits.Short))
	}
	if o.offset == 0 {
		n = min(n, firstPiece)
	}
	h := wire.Data(0)
	if o.isOffer {
		h = wire.Data(o.id)
	}
	if !l.Send(h, o.buf[o.offset:o.offset+n]) {
		return 0, false
	}
	if o.offset += n; o.offset == o.end {
		o.succeed(byPipeline)
	}
	return n, true
}

func (o *outbound) onGrant(grant wire.Grant) error {
	if o.stage != offered && o.stage != copying || grant.To > len(o.buf) {
		return wire.Violation("a grant of %d bytes of %d, or out of turn", grant.To, len(o.buf))
	}
	if grant.Contested && !o.claim() {
		return nil // the receiver is copying it
	}
	o.stage, o.offset, o.end = streaming, grant.From, grant.To
	o.peer.link.EnqueueBulk(&o.slot)
	return nil
}

// succeed ends a send that will be delivered.
func (o *outbound) succeed(by path) {
	p := o.peer
	p.link.LockSend()
	p.messagesSent, p.bytesSent = p.messagesSent+1, p.bytesSent+uint64(len(o.buf))
	p.link.UnlockSend()
	p.notePath(by)
	o.retire(nil)
}

func (o *outbound) retire(err error) {
	p, r := o.peer, o.request
	if o.isOffer {
		p.endpoint.offers.Add(-1)
		o.isOffer = false
	}
	p.link.Dequeue(&o.slot)
	p.link.Unexport(&o.region)
	p.link.ReturnWord(&o.word)
	p.outbounds.Remove(&o.byID)
	o.context, o.request, o.buf = nil, nil, nil
	if len(p.spareOutbounds) < maxSpareTransfers {
		p.spareOutbounds = append(p.spareOutbounds, o)
	}
	r.outbound = nil
	r.finish(err)
}

// abandon takes a send back, or lets it succeed if it is past its commit point. The
// caller sees to the messages that were held behind it.
func (o *outbound) abandon(cause error) {
	l := o.peer.link
	switch {
	case o.stage == held:
		o.peer.unhold(o)
	case o.stage == queued:
		o.setCost(0)
	case !o.isOffer:
		l.Interrupt(&o.slot, wire.Signal{Kind: wire.KindCancel}.Encode())
	case !o.revoke():
		o.succeed(directPath(o.region))
		return
	default:
		l.Signal(wire.KindCancel, o.id)
	}
	o.retire(cause)
}
