package engine

import (
	"context"

	"github.com/gomca/gomca/framework/transport"
)

const (
	// pumpBytes bounds what one call of pump or follow copies, and so how long it
	// has the lock.
	pumpBytes = 256 << 10
	// ringPiece is the shortest piece that a ring moves at full speed.
	ringPiece = 16 << 10
)

// Send returns once buf may be reused.
func (e *Engine) Send(ctx context.Context, to, tag int, buf []byte) error {
	if uint(to) >= uint(len(e.peers)) || uint(tag) > MaxTag {
		return e.checkTarget(to, tag)
	}
	if ctx = cancellable(ctx); ctx != nil {
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	p := &e.peers[to]
	e.mu.Lock()
	if p.sendAtOnce(tag, buf, false) {
		e.mu.Unlock()
		return nil
	}
	_, err := e.collect(e.startSend(ctx, p, tag, buf, true))
	e.mu.Unlock()
	return err
}

// Isend starts a send.
func (e *Engine) Isend(ctx context.Context, to, tag int, buf []byte) Request {
	if uint(to) >= uint(len(e.peers)) || uint(tag) > MaxTag {
		return e.failed(e.checkTarget(to, tag))
	}
	if ctx = cancellable(ctx); ctx != nil {
		if err := ctx.Err(); err != nil {
			return e.failed(err)
		}
	}
	p := &e.peers[to]
	e.mu.Lock()
	var r *request
	if p.sendAtOnce(tag, buf, e.burst.join(p, e.poller.timerOn)) {
		r = e.spare.request()
		r.status = Status{e.config.Rank, tag, len(buf)}
	} else {
		r = e.startSend(ctx, p, tag, buf, false)
	}
	h := e.handle(r)
	e.mu.Unlock()
	return h
}

// sendAtOnce is the whole path of a short message.
func (p *peer) sendAtOnce(tag int, buf []byte, inBurst bool) bool {
	cost := creditFor(tag, len(buf))
	if cost > p.credit || !p.clear() {
		return false
	}
	if len(buf) > p.maxEagerFrame {
		return p.sendPieces(tag, buf, cost)
	}
	h := header(frameEager, uint64(tag), uint64(p.owed))
	if (!inBurst || !p.lane.Post(h, buf)) && !p.lane.Send(h, buf) && p.out.Send(h, buf) != nil {
		return false
	}
	p.sentAtOnce(len(buf), cost, byEager)
	return true
}

// sendPieces is the whole path of a longer message that its ring has room for.
func (p *peer) sendPieces(tag int, buf []byte, cost int) bool {
	ring, size := p.lane.Out, len(buf)
	if ring == nil || p.maxEagerFrame < 0 || size > p.eagerLimit || size <= p.firstPiece || p.lane.Bell.Gone() {
		return false
	}
	piece := p.pieceFor(size)
	if !ring.Fits(1+(size-p.firstPiece+piece-1)/piece, piece) || p.prefersDirect(buf) {
		return false
	}
	h, credit := header(frameStart, uint64(tag), uint64(size)), uint64(p.owed)
	for n := p.firstPiece; n > 0; n = min(piece, len(buf)) {
		ring.Write(h, buf[:n])
		p.lane.Bell.Ring(transport.Readable)
		buf, h, credit = buf[n:], header(frameMore, 0, credit), 0
	}
	p.sentAtOnce(size, cost, byPipeline)
	p.streamed(size)
	return true
}

// sentAtOnce accounts for a message that took along the credit that we owed.
func (p *peer) sentAtOnce(size, cost int, by path) {
	p.credit, p.charged, p.owed, p.justSent = p.credit-cost, p.charged-p.owed, 0, p.justSent+cost
	p.countSent(size, by)
}

// pieceFor returns the length of a message's pieces. Through a ring, the receiver
// copies one while we copy the next, so a short message needs short ones.
func (p *peer) pieceFor(size int) int {
	if p.lane == &noLane {
		return p.chunk
	}
	return min(p.chunk, max(p.firstPiece, size/4&^(ringPiece-1)))
}

// creditFor returns the cost of a message that brings size bytes unasked.
func creditFor(tag, size int) int {
	if tag >= internalTag {
		return 0
	}
	return messageCost + size
}

func (e *Engine) startSend(ctx context.Context, p *peer, tag int, buf []byte, attended bool) *request {
	r := e.newRequest(ctx, p, tag, buf)
	r.status, r.attended, r.cost = Status{e.config.Rank, tag, len(buf)}, attended, 0
	if err := e.reach(p); err != nil {
		e.finish(r, err)
		return r
	}
	if tag >= internalTag {
		r.stage = queued
		p.sends.push(&r.link)
	} else {
		p.hold(r)
	}
	e.flow(p)
	return r
}

// flow sends what can be sent to a peer now, and sees that the rest will be.
func (e *Engine) flow(p *peer) {
	if p.out == nil {
		return
	}
	e.release(p)
	e.pump(p)
	if !p.clear() {
		e.attend(p)
	}
}

// pump feeds the connection until it is full, and reports whether it took anything.
func (e *Engine) pump(p *peer) (worked bool) {
	for budget := pumpBytes; budget > 0; {
		if len(p.controls) > 0 {
			if worked = e.flushControls(p) || worked; len(p.controls) > 0 {
				return worked
			}
		}
		r := p.sends.first()
		if r == nil {
			return worked
		}
		if err := r.expired(); err != nil {
			e.abandon(r, err)
			worked = true
			continue
		}
		n, ok := e.advanceSend(p, r)
		if !ok {
			return worked
		}
		worked, budget = true, budget-n-messageCost
	}
	return worked
}

// advanceSend sends the next frame of the first request, and returns its length.
func (e *Engine) advanceSend(p *peer, r *request) (n int, ok bool) {
	h := header(frameMore, 0, 0)
	switch r.stage {
	case queued:
		if r.id != 0 || e.planOffer(p, r) {
			return 0, e.sendOffer(p, r)
		}
		if len(r.buf) <= p.firstPiece {
			if n, ok = len(r.buf), p.put(header(frameEager, uint64(r.tag), 0), r.buf); ok {
				p.streamed(n)
				e.sent(r, byEager)
			}
			return n, ok
		}
		h, r.offset, r.end = header(frameStart, uint64(r.tag), uint64(len(r.buf))), 0, len(r.buf)
	case putting:
		return e.advancePut(p, r)
	case serving:
		return e.advanceServe(p, r)
	case granted:
		h = header(frameResume, uint64(r.end), r.id)
	default:
	}
	if n = min(r.end-r.offset, p.pieceFor(r.end)); r.stage != streaming {
		n = min(n, p.firstPiece)
	}
	if !p.put(h, r.buf[r.offset:r.offset+n]) {
		return 0, false
	}
	r.stage = streaming
	if r.offset += n; r.offset == r.end {
		p.streamed(r.end)
		e.sent(r, byPipeline)
	}
	return n, true
}

// abandonSend takes a send back as far as it can be.
func (e *Engine) abandonSend(r *request, cause error) {
	p := r.peer
	switch r.stage {
	case queued:
		p.credit += r.cost
		if r.id != 0 && r.id == p.backlog.pick {
			p.backlog.endPick(r.tag)
		}
	case streaming:
		e.control(p, header(frameAbort, 0, 0), nil)
	case offered, granted, helping:
		if r.latch.word != nil && !r.latch.set(latchRevoked, latchCommitted) {
			e.sent(r, directPath(r.exported))
			return
		}
		e.control(p, header(frameCancel, 0, r.id), nil)
	case committing:
		// Its frameDone would not survive our exit, so the send cannot count as made.
		for i := range p.controls {
			if p.controls[i].commits == r {
				p.controls[i] = control{header: header(frameCancel, 0, r.id)}
			}
		}
	default:
	}
	e.finish(r, cause)
	if !p.clear() {
		p.backlog.stale = true
		e.attend(p)
	}
}
