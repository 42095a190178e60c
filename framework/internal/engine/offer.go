package engine

import (
	"cmp"
	"fmt"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// An offer is a message whose bytes stay at the sender until it has a receive.
// The receiver then grants it, and the sender streams it:
//
//	offer ->   <- grant   resume ->   more ->   more ->
//
// The last piece is the commit point. If the offer has a region, the receiver
// may copy the bytes itself instead; see direct.go.
type offer struct {
	id     uint64
	latch  int              // 1 + the index of its latch, or 0
	region transport.Region // of size 0 if there is none
	// awake says that the sender waits for this very message, and has only just
	// offered it.
	awake bool
}

// planOffer decides whether a queued message is offered or sent unasked.
func (e *Engine) planOffer(p *peer, r *request) bool {
	if len(r.buf) <= p.eagerLimit {
		if p.streams(len(r.buf)) {
			return false
		}
		if e.export(p, r); !r.exported.Preferred {
			r.unexport()
			return false
		}
	}
	e.prepareOffer(p, r)
	cost := creditFor(r.tag, 0)
	p.credit, r.cost = p.credit+r.cost-cost, cost
	return true
}

// prefersDirect reports whether planOffer would offer a message that could go unasked.
func (p *peer) prefersDirect(buf []byte) bool {
	if p.streams(len(buf)) {
		return false
	}
	region, err := p.direct.Export(buf, pool.Read)
	if err != nil {
		return false
	}
	p.direct.Unexport(region)
	return region.Preferred
}

func (e *Engine) export(p *peer, r *request) {
	if r.exported.Size == 0 {
		// Whatever the failure, frames still work.
		if region, err := p.direct.Export(r.buf, pool.Read); err == nil {
			r.exported = region
		}
		if r.exported.Size != len(r.buf) {
			r.unexport()
		}
	}
}

func (r *request) unexport() {
	if r.exported.Size != 0 {
		r.peer.direct.Unexport(r.exported)
		r.exported = transport.Region{}
	}
}

func (e *Engine) prepareOffer(p *peer, r *request) {
	p.lastID++
	r.id = p.lastID
	p.offered.add(r)
	if p.direct == nil || len(r.buf) < p.directMin || r.attended && p.streams(len(r.buf)) {
		return
	}
	e.export(p, r)
	// A region that is not preferred is for a receiver that finds us absent, and
	// takes a latch to decide who copies.
	if r.exported.Preferred || r.exported.Size != 0 && !r.attended {
		r.latch = p.latches.take(r.id)
	}
	if !r.exported.Preferred && r.latch.word == nil {
		r.unexport()
	}
}

func (e *Engine) sendOffer(p *peer, r *request) bool {
	k := frameOffer
	if r.id == p.backlog.pick {
		k = framePick
	}
	b := e.body().word(uint64(len(r.buf)))
	if r.exported.Size != 0 {
		b = e.body().region(r.exported).flagged(uint64(r.latch.number), r.attended)
	}
	if !p.put(header(k, uint64(r.tag), r.id), b) {
		return false
	}
	r.link.unlink()
	r.stage = offered
	return true
}

// forgetOffer releases what a send or receive holds for its offer.
func (e *Engine) forgetOffer(r *request) {
	p := r.peer
	if r.stage >= posted {
		p.accepted.remove(r.id)
	} else {
		p.offered.remove(r.id)
		p.latches.give(r.latch)
	}
	r.unexport()
	r.id, r.latch = 0, latch{}
}

func (e *Engine) onOffer(p *peer, k kind, tag, id uint64, in *reader) error {
	var size int
	var latch uint64
	o, direct := offer{id: id}, len(in.rest) > 8
	if direct {
		o.region = in.region()
		latch, o.awake = in.flagged()
		size, o.latch = o.region.Size, int(latch)
	} else {
		size = in.length()
	}
	switch {
	case in.bad, id == 0, !validTag(tag), k == framePick && tag > MaxTag, latch > uint64(len(p.latches.theirs)),
		direct && (size == 0 || p.direct == nil), p.offers[id] != nil, p.accepted.get(id) != nil:
		return violation("a malformed offer")
	case k == framePick:
		e.onPick(p, int(tag), o, size)
		return nil
	}
	cost := creditFor(int(tag), 0)
	if err := e.charge(p, cost); err != nil {
		return err
	}
	if r := e.firstLive(p, int(tag)); r != nil {
		e.match(r, p, int(tag), size)
		e.acceptOffer(r, o)
		e.repay(p, cost)
	} else if msg := e.keep(p, int(tag), size, 0); msg != nil {
		msg.offer, msg.offer.awake = o, false
		p.offers[id] = msg
	}
	return nil
}

// acceptOffer starts the transfer for a receive that has matched an offer.
func (e *Engine) acceptOffer(r *request, o offer) {
	p := r.peer
	r.stage, r.id, r.remote, r.latch = accepted, o.id, o.region, p.latches.find(o)
	p.accepted.add(r)
	// A short message moves faster if its sender does the copying.
	if o.region.Preferred && r.length > 0 &&
		(!o.awake || r.length >= p.pullMin || r.latch.word == nil || lines.SlowToReclaim && e.exportForShare(r)) {
		e.startPull(r)
		return
	}
	if !o.region.Preferred || !e.startPush(r) {
		e.control(p, header(frameGrant, uint64(r.length), r.id), nil)
	}
	if r.latch.word != nil && r.length > 0 {
		e.stealable.push(&r.link)
	}
}

func (e *Engine) onGrant(p *peer, id uint64, length int) error {
	r := p.offered.get(id)
	switch {
	case r == nil, r.stage != offered && r.stage != helping:
		return nil // cancelled, or granted twice around a failed pull
	case length > len(r.buf), r.heldLink.in != nil:
		return violation("a grant of %d bytes of %d", length, len(r.buf))
	case r.latch.word != nil && !r.latch.set(latchPushing, latchPulling):
		return nil
	}
	r.link.unlink()
	r.stage, r.offset, r.end = granted, 0, length
	p.sends.push(&r.link)
	p.backlog.stale = true
	return nil
}

func (e *Engine) onResume(p *peer, id uint64, length int, piece []byte) error {
	r := p.accepted.get(id)
	if p.stream.remaining != 0 || r != nil && (r.stage != accepted || r.length != length) {
		return violation("pieces of a message that was not granted")
	}
	p.stream.remaining = length
	if r != nil { // else it was cancelled, and the pieces go nowhere
		r.link.unlink()
		r.stage, p.stream.request, p.stream.dst = filling, r, r.buf[:length]
		p.stream.behind = (p.accepted.len() - 1) * min(length, cacheable)
	}
	return e.onPiece(p, piece)
}

func (e *Engine) onCancel(p *peer, id uint64) {
	if msg := p.offers[id]; msg != nil {
		e.discard(msg)
	} else if r := p.accepted.get(id); r != nil && r.stage != filling {
		e.finish(r, cmp.Or(r.err, e.blame(p, ErrAborted)))
	}
}

func (e *Engine) onRefuse(p *peer, id uint64, why string) {
	if r := p.offered.get(id); r != nil {
		e.abandonSend(r, e.blame(p, fmt.Errorf("%w: %q", ErrAborted, why)))
	}
}
