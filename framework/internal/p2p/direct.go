package p2p

import (
	"errors"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// A receiver may copy an offered message straight out of the sender's memory. The
// sender may cancel at any moment and reuse its buffer, so what was read counts only
// if it is then committed. With a state word, the receiver commits there:
//
//	Offer ->    (copy, commit)    <- Taken
//
// Without one it has to ask:
//
//	Offer ->    (copy)    <- Pulled    Confirm ->
//
// If both buffers are mapped and the receive cannot be cancelled, the sender is invited
// to copy the second half meanwhile:
//
//	Offer ->    <- Share    (both copy)    Copied ->    (commit)    <- Taken
//
// Where a direct copy is slower than streaming, the receiver sends a contested Grant.
// In both of those cases the sender's part goes to whichever side claims it first in the
// state word, so a sender that is busy or asleep holds nothing up.

// The flags of an offer's state word.
const (
	senderClaimed = 1 << iota
	receiverClaimed
	committed // the message is received
	revoked   // it never will be
)

// prepareDirect exports the buffer, if the receiver may do well to copy it.
func (o *outbound) prepareDirect() {
	l := o.peer.link
	if len(o.buf) < l.Limits().DirectMin {
		return
	}
	region, err := l.Export(o.buf, pool.Read)
	if err != nil {
		return // frames still work
	}
	o.region = region
	o.isOffer = o.isOffer || region.Preferred && !region.KeepEager
	if o.isOffer && (region.Preferred || !o.waiting) {
		o.word = l.TakeWord(o.id)
	}
	// A region that is not preferred is for a receiver that finds us absent.
	if !o.isOffer || !region.Preferred && o.word.Number == 0 {
		l.Unexport(&o.region)
	}
}

// claim reports whether the sender's part of the message is still the sender's to move.
func (o *outbound) claim() bool {
	return o.word.Number == 0 || o.word.Set(senderClaimed, receiverClaimed)
}

// revoke reports whether the receiver has not committed, and now cannot.
func (o *outbound) revoke() bool { return o.word.Number == 0 || o.word.Raise(revoked)&committed == 0 }

func (o *outbound) onShare(share wire.Share) error {
	if o.stage != offered || o.word.Number == 0 || share.Region.Size != len(o.buf) {
		return wire.Violation("an invitation to copy that is out of turn")
	}
	o.stage, o.target, o.offset, o.end = copying, share.Region, share.From, len(o.buf)
	o.peer.link.EnqueueBulk(&o.slot)
	return nil
}

// copyPiece copies the next piece of the sender's half.
func (o *outbound) copyPiece() (n int) {
	l := o.peer.link
	if o.claim() {
		n = min(o.end-o.offset, link.CopyPiece)
		err := l.Copy(o.target, o.offset, o.buf[o.offset:o.offset+n], true)
		o.offset += n
		switch {
		case err != nil:
			l.Signal(wire.KindDeclined, o.id)
		case o.offset == o.end:
			l.Signal(wire.KindCopied, o.id)
		default:
			return n
		}
	}
	o.stage = offered
	l.Dequeue(&o.slot)
	return n
}

// The rest is the receiver's side.

// startDirect reports whether it has started a whole message on its way.
func (in *inbound) startDirect(r *request) bool {
	d, l := &in.direct, in.peer.link
	contestable := d.word.Number != 0
	switch {
	case d.region.Size == 0 || !l.Direct():
		return false
	case d.region.Preferred && in.invite(r):
		in.pull(in.end / 2 &^ 63)
	case d.region.Preferred && (!contestable || !d.senderIdle || in.end >= l.Limits().PullMin):
		in.pull(in.end)
	case in.end >= l.Limits().PullMin && in.peer.endpoint.offers.Load() > 0:
		in.pull(in.end) // with long messages going both ways, no core is free for a second copy
	case contestable:
		in.grant(true)
		in.peer.unclaimed.PushBack(&d.unclaimed)
		l.Activate()
	default:
		return false
	}
	return true
}

// invite asks the sender to copy the second half, if it may.
func (in *inbound) invite(r *request) bool {
	d, l := &in.direct, in.peer.link
	if d.word.Number == 0 || r.ctx.Done() != nil || in.end < in.peer.endpoint.shareMin || d.region.Mechanism != transport.Mapped {
		return false
	}
	region, err := l.Export(in.buf, pool.Write)
	if err != nil {
		return false
	}
	if region.Mechanism != transport.Mapped {
		l.Unexport(&region)
		return false
	}
	d.shared = region
	l.Hold()
	l.Post(wire.Share{ID: in.id, From: in.end / 2 &^ 63, Region: region}.Encode())
	return true
}

// claim takes the sender's part of the message, unless the sender has claimed it.
func (in *inbound) claim() bool { return in.direct.word.Set(receiverClaimed, senderClaimed) }

// senderMayWrite reports whether the sender may be writing into the receive's buffer,
// after making sure that it will not start.
func (in *inbound) senderMayWrite() bool { return in.direct.shared.Size != 0 && !in.claim() }

func (in *inbound) endDirect() {
	d := &in.direct
	if d.shared.Size != 0 {
		in.peer.link.Unexport(&d.shared)
		in.peer.link.Unhold()
	}
	d.unclaimed.Remove()
	if in.stage == pulling {
		in.peer.link.Dequeue(&d.slot)
	}
	d.region.Size, d.word, d.copied = 0, link.StateWord{}, false
}

// Idle implements [link.MessageHandler]: it copies a message that its sender has been
// slow to stream.
func (p *peer) Idle() bool {
	for first := p.unclaimed.Front(); first != nil; first = p.unclaimed.Front() {
		first.Remove()
		if in := first.Item; in.claim() {
			in.pull(in.end)
			return true
		}
	}
	return false
}

func (in *inbound) pull(end int) {
	in.stage, in.end, in.path = pulling, end, directPath(in.direct.region)
	in.peer.link.EnqueueBulk(&in.direct.slot)
}

// Advance implements [link.Item]: it copies the next piece from the sender.
func (in *inbound) Advance() (n int, ok bool) {
	d, l := &in.direct, in.peer.link
	n = min(in.end-in.have, link.CopyPiece)
	err := l.Copy(d.region, in.have, in.buf[in.have:in.have+n], false)
	if err == nil {
		if in.have += n; in.have < in.end {
			return n, true
		}
	}
	in.stage = awaiting
	l.Dequeue(&d.slot)
	switch size := in.message.size; {
	case errors.Is(err, link.ErrPeerGone) || err != nil && d.word.Has(revoked):
		// The connection is about to say so, or the sender's Cancel is on its way.
	case errors.Is(err, transport.ErrIndirect) || err != nil && in.senderMayWrite():
		in.end, in.path = size, byPipeline
		in.grant(false)
	case err != nil:
		l.Post(wire.Refuse{ID: in.id, Cause: err.Error()}.Encode())
		in.drop(err)
	case in.have == size || d.copied:
		in.commit()
	case in.claim():
		in.pull(size)
	}
	return n, true
}

// onHalf handles the sender's word on its half.
func (in *inbound) onHalf(copied bool) {
	switch {
	case in.direct.shared.Size == 0 || in.stage == arriving:
	case copied && in.stage == awaiting && in.have == in.end:
		in.commit()
	case copied:
		in.direct.copied = true
	default:
		in.pull(in.message.size)
	}
}

// commit is called when every byte is in place.
func (in *inbound) commit() {
	d, l := &in.direct, in.peer.link
	in.have, in.end = in.message.size, in.message.size
	if d.word.Number == 0 {
		l.Signal(wire.KindPulled, in.id)
	} else if d.word.Set(committed, revoked) {
		l.Signal(wire.KindTaken, in.id)
		in.arrive()
	}
}
