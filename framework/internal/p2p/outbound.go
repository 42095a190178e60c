package p2p

import (
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/list"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// An outbound is the sending side of a message that has not gone in one frame.
type outbound struct {
	peer    *peer
	request *request // nil once it has ended
	to      int      // the peer's rank in the group
	buf     []byte
	mode    sendMode

	stage       outboundStage
	id          uint64 // of its offer, or 0 if it is eager
	offset, end int    // the bytes that this side has yet to move
	credit      int    // what it has taken since it was offered, until its first piece says so
	copying     bool   // a goroutine is copying from buf, outside the monitor

	region transport.Region // buf, if the receiver may copy it
	target transport.Region // the receive's buffer, if we are to copy into that
	word   link.StateWord

	slot               link.Slot
	inSpace, inBlocked list.Node[*outbound]
}

type outboundStage uint8

const (
	queued     outboundStage = iota // its first frame waits for a connection, or for room
	offered                         // the receiver has the next move
	streaming                       // its pieces are going out
	writing                         // we are copying its second half into the receive's buffer
	confirming                      // only its Confirm has yet to go
)

// startOutbound queues the first frame of a send. The request may be finished on return.
func (p *peer) startOutbound(r *request, mode sendMode) {
	o := p.endpoint.outbounds.get()
	o.slot.Item, o.inSpace.Item, o.inBlocked.Item = o, o, o
	o.peer, o.request, o.to, o.buf, o.mode = p, r, r.pattern.Source(), r.buf, mode
	o.stage, o.id, o.credit, r.outbound = queued, 0, 0, o
	r.space.sends.PushBack(&o.inSpace)
	p.link.Enqueue(&o.slot)
}

// Advance implements [link.Item]. It takes the send's next step, which is where a send that nobody waits
// for notices that it has been cancelled.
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
	case writing:
		return o.writePiece(), true
	}
	ok = o.peer.link.SendFrame(wire.Signal(wire.KindConfirm, o.id))
	if ok {
		o.succeed(pathThrough(&o.region))
	}
	return 0, ok
}

// sendFirst decides how the message goes, now that the connection is known, and announces it.
//
// A message within the eager limit is sent unasked if it has credit. It waits for its receive only if
// the transport prefers that the receiver copy it, as for Alloc memory.
func (o *outbound) sendFirst() (n int, ok bool) {
	p, size := o.peer, len(o.buf)
	envelope := wire.Envelope{TagSpace: o.request.space.number, Tag: int32(o.request.pattern.Tag())}
	short := size <= p.eagerLimit && o.mode != synchronous
	o.export(short)
	short = short && o.region.Size == 0
	if !short || !p.hasCredit(size) {
		return 0, o.offer(envelope, short)
	}
	n = min(size, p.link.Info().Short)
	ok = p.sendEager(envelope, size, o.buf[:n])
	if ok && n == size {
		o.succeed(byEager)
	} else if ok {
		o.stage, o.offset, o.end = streaming, n, size // it stays first in the ordered queue
	}
	return n, ok
}

// export makes the buffer reachable, if the receiver may do well to copy it. A region that the transport
// does not prefer is for a receiver that finds us absent, so a send that blocks has no use for one.
func (o *outbound) export(short bool) {
	l := o.peer.link
	if o.region.Size != 0 || len(o.buf) < l.Info().DirectMin {
		return
	}
	region, err := l.Export(o.buf, pool.Read)
	if err != nil {
		return // frames still work
	}
	o.region = region
	if short && (!region.Preferred || region.KeepEager) || !region.Preferred && o.mode == blocking {
		l.Unexport(&o.region)
	}
}

// offer sends that frame, if there is room. Short says that the message lacks only credit.
func (o *outbound) offer(envelope wire.Envelope, short bool) (sent bool) {
	p, id := o.peer, o.peer.lastID+1
	kind := wire.Short
	if !short {
		kind, o.word = wire.Long, p.link.TakeWord(id)
	}
	if o.mode == synchronous {
		kind = wire.Synchronous
	}
	sent = p.link.SendFrame(wire.Offer{Envelope: envelope, ID: id, Size: len(o.buf), Kind: kind, Region: o.region, Word: o.word.Number}.Encode())
	if !sent {
		p.link.ReturnWord(&o.word)
		return false
	}
	o.stage, o.id, p.lastID = offered, id, id
	o.slot.Remove()
	p.outbounds.add(id, o)
	if short {
		if p.blockedOnCredit.Front() == nil {
			p.link.Log("offering short messages", "cause", "no credit")
		}
		p.blockedOnCredit.PushBack(&o.inBlocked)
	}
	return true
}

// onGrant streams the range that the receiver asks for. A contested Grant is ignored if the receiver has
// since claimed the message, and is copying it.
func (o *outbound) onGrant(grant wire.Grant) error {
	if grant.To > len(o.buf) || o.stage == confirming {
		return wire.Violation("a grant of %d bytes of %d, or out of turn", grant.To, len(o.buf))
	}
	// If we are streaming already, the grant has crossed pieces that went unasked.
	if ours := o.stage != streaming && (!grant.Contested || o.claim()); ours {
		o.stream(grant.From, grant.To)
	}
	return nil
}

func (o *outbound) stream(from, to int) {
	o.inBlocked.Remove()
	o.stage, o.offset, o.end = streaming, from, to
	o.peer.link.EnqueueBulk(&o.slot)
}

const (
	// firstPiece bounds the piece from which a receiver learns where the others will go.
	firstPiece = 32 << 10
	// maxShortFramed is the longest message that goes in short frames only. The receiver copies one
	// piece while we copy the next, and a few long pieces would overlap too little.
	maxShortFramed = 96 << 10
	// lastPiece is the least that is kept for the short frame with which a message ends.
	lastPiece = 1 << 10
)

// sendPiece sends the next piece. The last piece of the whole message commits the send, unless that is
// synchronous. Otherwise the receiver decides what follows.
func (o *outbound) sendPiece() (n int, ok bool) {
	info := o.peer.link.Info()
	n = o.end - o.offset
	if n > info.Short && o.end <= maxShortFramed {
		n = info.Short
	} else if n > info.Short {
		n = min(info.Chunk, n-min(lastPiece, info.Short))
	}
	if o.offset == 0 {
		n = min(n, firstPiece)
	}
	ok = o.peer.link.Send(wire.Data(o.id, o.credit), o.buf[o.offset:o.offset+n])
	if !ok {
		return 0, false
	}
	o.offset, o.credit = o.offset+n, 0
	switch {
	case o.offset < o.end:
	case o.end == len(o.buf) && o.mode != synchronous:
		o.succeed(byPipeline)
	default:
		o.stage = offered
		o.slot.Remove()
	}
	return n, true
}

// succeed ends a send that will be delivered.
func (o *outbound) succeed(by path) {
	o.peer.countSent(len(o.buf), by)
	o.retire(nil)
}

// abandon takes a send back, or lets it succeed if the receiver has committed it. A send that was never
// announced just ends. Any other needs a Cancel, and one with a state word is revoked there first, so that
// nothing which the receiver reads from the buffer after our return can count.
func (o *outbound) abandon(cause error) {
	l := o.peer.link
	tooLate := o.word.Number != 0 && o.revoke()
	switch {
	case o.stage == queued:
	case o.id == 0: // its pieces are all that may come between its first frame and this one
		l.PostFirst(wire.Signal(wire.KindCancel, 0))
	case tooLate:
		o.succeed(pathThrough(&o.region))
		return
	default:
		l.Post(wire.Signal(wire.KindCancel, o.id))
	}
	o.retire(cause)
}

// retire ends the send, and releases all that it holds. Credit that it took but never told the receiver of
// is ours again. Even without any, the short offers are looked at: this one may have been the oldest of
// them until it was granted or cancelled, with shorter ones behind it that the credit covers.
func (o *outbound) retire(err error) {
	p, r, refund := o.peer, o.request, o.credit
	o.slot.Remove()
	o.inSpace.Remove()
	o.inBlocked.Remove()
	p.link.Unexport(&o.region)
	p.link.ReturnWord(&o.word)
	if o.id != 0 {
		p.outbounds.remove(o.id)
	}
	o.request, o.buf, r.outbound = nil, nil, nil
	p.endpoint.outbounds.put(o)
	p.onCredit(refund)
	r.finish(err)
}
