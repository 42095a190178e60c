package engine

import (
	"context"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/transport"
)

// Recv waits for a message.
func (e *Engine) Recv(ctx context.Context, from, tag int, buf []byte) (Status, error) {
	ctx = cancellable(ctx)
	if uint(from) >= uint(len(e.peers)) || uint(tag) > MaxTag || ctx != nil {
		if err := e.checkReceive(ctx, from, tag); err != nil {
			return noStatus, err
		}
	}
	e.mu.Lock()
	status, err := e.receive(ctx, from, tag, buf)
	e.mu.Unlock()
	return status, err
}

func (e *Engine) checkReceive(ctx context.Context, from, tag int) error {
	if err := e.checkSource(from, tag); err != nil || ctx == nil {
		return err
	}
	return ctx.Err()
}

// Irecv starts a receive.
func (e *Engine) Irecv(ctx context.Context, from, tag int, buf []byte) Request {
	ctx = cancellable(ctx)
	if uint(from) >= uint(len(e.peers)) || uint(tag) > MaxTag || ctx != nil {
		if err := e.checkReceive(ctx, from, tag); err != nil {
			return e.failed(err)
		}
	}
	e.mu.Lock()
	var r *request
	m := &e.matches
	if q := m.recent; q.source == from && q.tag == tag && !q.posted.empty() && from|tag >= 0 {
		// It joins its like, which have seen to everything that startReceive does.
		r = e.spare.request()
		m.clock++
		m.receives++
		r.ctx, r.peer, r.tag, r.buf, r.status = ctx, &e.peers[from], tag, buf, noStatus
		r.stage, r.queue, r.order = posted, q, m.clock
		q.posted.push(&r.link)
	} else {
		r = e.startReceive(ctx, from, tag, buf)
	}
	h := e.handle(r)
	e.mu.Unlock()
	return h
}

// maxGrown is the longest message for which RecvBytes allocates.
const maxGrown = 16 << 30

// RecvBytes is Recv into a buffer that is allocated when the message is known.
func (e *Engine) RecvBytes(ctx context.Context, from, tag int) ([]byte, Status, error) {
	ctx = cancellable(ctx)
	if err := e.checkReceive(ctx, from, tag); err != nil {
		return nil, noStatus, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	var buf []byte
	r := e.newRequest(ctx, e.source(from), tag, nil)
	r.grown = &buf
	status, err := e.collect(e.post(r, from))
	if err != nil {
		buf = nil
	}
	return buf, status, err
}

// Probe waits for a message and leaves it to be received.
func (e *Engine) Probe(ctx context.Context, from, tag int) (Status, error) {
	ctx = cancellable(ctx)
	if err := e.checkReceive(ctx, from, tag); err != nil {
		return noStatus, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	r := e.newRequest(ctx, e.source(from), tag, nil)
	if msg := e.firstUnexpected(r); msg != nil && !e.closed {
		e.answerProbe(r, msg.peer, msg.tag, msg.size)
	} else {
		r.stage = probing
		e.probes.push(&r.link)
		e.expect(r)
	}
	return e.collect(r)
}

func (e *Engine) source(from int) *peer {
	if from == Any {
		return nil
	}
	return &e.peers[from]
}

func (e *Engine) answerProbe(r *request, p *peer, tag, size int) {
	if (r.peer == nil || r.peer == p) && (r.tag == tag || r.tag == Any) {
		r.status = Status{p.rank, tag, size}
		e.finish(r, nil)
	}
}

func (e *Engine) startReceive(ctx context.Context, from, tag int, buf []byte) *request {
	return e.post(e.newRequest(ctx, e.source(from), tag, buf), from)
}

// post matches a new receive with a message that is here, or queues it.
func (e *Engine) post(r *request, from int) *request {
	if e.matches.unexpecteds > 0 && !e.closed {
		if msg := e.firstUnexpected(r); msg != nil {
			e.deliver(r, msg)
			return r
		}
	}
	e.matches.post(r, from)
	if p := r.peer; p == nil || p.in == nil || e.closed || e.holding > 0 || r.tag >= internalTag {
		e.expect(r)
	}
	return r
}

// expect sees that a receive or probe that must wait will get its message, or
// learn that it cannot.
func (e *Engine) expect(r *request) {
	if r.peer == nil {
		e.expectAny(r)
	} else if r.peer.quit.stops(r.tag) {
		e.finish(r, r.peer.quit.cause)
	} else if err := e.reach(r.peer); err != nil {
		if !e.closed {
			r.status.Source = r.peer.rank
		}
		e.finish(r, err)
	}
	if e.holding > 0 && r.stage != finished {
		e.askAll(r)
	}
}

// firstLive returns the receive that a message matches, passing over those whose
// contexts ended while nobody was waiting for them.
func (e *Engine) firstLive(p *peer, tag int) *request {
	for {
		r := e.matches.firstPosted(p.rank, tag)
		if r == nil || r.ctx == nil {
			return r
		}
		err := r.ctx.Err()
		if err == nil {
			return r
		}
		e.finish(r, err)
	}
}

// match ties a receive to a message.
func (e *Engine) match(r *request, p *peer, tag, size int) {
	if r.queue != nil {
		e.matches.unpost(r)
	}
	r.peer, r.status = p, Status{p.rank, tag, size}
	if r.grown != nil && size <= maxGrown {
		r.buf = make([]byte, size)
		*r.grown = r.buf
	}
	r.length = min(size, len(r.buf))
}

// deliver gives an unexpected message to its receive.
func (e *Engine) deliver(r *request, msg *message) {
	p := msg.peer
	e.match(r, p, msg.tag, msg.size)
	n := copy(r.buf, msg.data)
	switch {
	case msg.offer.id != 0:
		e.acceptOffer(r, msg.offer)
	case p.stream.message == msg:
		r.stage = filling
		p.stream = stream{request: r, dst: r.buf[n:r.length], remaining: p.stream.remaining}
	case msg.size > p.firstPiece:
		e.received(r, byPipeline)
	default:
		e.received(r, byEager)
	}
	e.discard(msg)
}

// discard forgets an unexpected message and returns its credit.
func (e *Engine) discard(msg *message) {
	p := msg.peer
	if msg.offer.id != 0 {
		delete(p.offers, msg.offer.id)
	}
	if p.stream.message == msg {
		p.stream.message = nil
	}
	e.matches.remove(msg)
	e.repay(p, msg.cost)
	e.spare.recycleMessage(msg)
}

// keep stores a message for which there is no receive, with room for some bytes.
// It returns nil if nobody can ever ask for the message.
func (e *Engine) keep(p *peer, tag, size, room int) *message {
	if e.closed || tag >= internalTag && e.group.over(tag) {
		return nil
	}
	msg := e.spare.message(room)
	msg.peer, msg.tag, msg.size, msg.cost = p, tag, size, creditFor(tag, room)
	e.matches.keep(msg)
	for n := e.probes.head; n != nil && tag < internalTag; {
		probe := n.item
		n = n.next
		e.answerProbe(probe, p, tag, size)
	}
	return msg
}

// A stream is the message whose pieces are arriving. They go to a receive, to an
// unexpected message, or nowhere.
type stream struct {
	request   *request
	dst       []byte // what is left of the request's buffer
	message   *message
	remaining int
	behind    int // a guess at the bytes that the peer will send straight after
}

// cacheable is how much of what arrives can hope to stay in the cache. Bytes that
// more than this will follow are written past it.
const cacheable = 8 << 20

// onMessage handles a message that comes unasked, with its first or only piece.
func (e *Engine) onMessage(p *peer, tag, size uint64, piece []byte) error {
	if !validTag(tag) || size > maxEager || size < uint64(len(piece)) || p.stream.remaining != 0 {
		return violation("a message of %d bytes with tag %d", size, tag)
	}
	cost := creditFor(int(tag), int(size))
	if err := e.charge(p, cost); err != nil {
		return err
	}
	r := e.firstLive(p, int(tag))
	if r == nil {
		if msg := e.keep(p, int(tag), int(size), int(size)); msg != nil {
			p.stream.message = msg
		}
	} else {
		e.match(r, p, int(tag), int(size))
		e.repay(p, cost)
		if int(size) == len(piece) {
			p.take(r.buf, piece)
			e.received(r, byEager)
			return nil
		}
		r.stage, p.stream.request, p.stream.dst = filling, r, r.buf[:r.length]
	}
	p.stream.remaining = int(size)
	return e.onPiece(p, piece)
}

func (e *Engine) onPiece(p *peer, piece []byte) error {
	s := &p.stream
	if len(piece) > s.remaining {
		return violation("%d bytes of a message that has %d left", len(piece), s.remaining)
	}
	switch {
	case s.message != nil:
		s.message.data = append(s.message.data, piece...)
	case len(s.dst)+s.behind <= cacheable:
		s.dst = s.dst[p.take(s.dst, piece):]
	case p.lane.In != nil:
		s.dst = s.dst[p.lane.In.TakePast(s.dst, piece):]
	default:
		s.dst = s.dst[lines.CopyPast(s.dst, piece):]
	}
	e.advanceStream(p, len(piece))
	return nil
}

// take copies what dst has room for of the payload that Poll has lent.
func (p *peer) take(dst, payload []byte) int {
	if p.lane.In == nil {
		return lines.Read(dst, payload)
	}
	return p.lane.In.Take(dst, payload)
}

func (e *Engine) advanceStream(p *peer, n int) {
	s := &p.stream
	if s.remaining -= n; s.remaining == 0 {
		r := s.request
		if *s = (stream{}); r != nil {
			e.received(r, byPipeline)
		}
	}
}

// breakStream ends the arriving message short of its last piece.
func (e *Engine) breakStream(p *peer, cause error) {
	s := p.stream
	p.stream = stream{}
	if s.request != nil {
		e.finish(s.request, cause)
	}
	if s.message != nil {
		e.discard(s.message)
	}
}

// dispatch handles a frame that Poll has lent, and releases it.
func (e *Engine) dispatch(p *peer, h transport.Header, payload []byte) {
	var err error
	switch k, argument := split(h); k {
	case frameEager:
		p.addCredit(h.B)
		err = e.onMessage(p, argument, uint64(len(payload)), payload)
	case frameMore:
		p.addCredit(h.B)
		err = e.onPiece(p, payload)
	case frameStart:
		err = e.onMessage(p, argument, h.B, payload)
	default:
		err = e.onControl(p, k, argument, h.B, payload)
	}
	p.in.Release()
	if err != nil {
		e.lose(p, err)
		return
	}
	if len(p.stream.dst) > 0 && p.lane.In != nil {
		e.follow(p)
	}
	if p.backlog.stale {
		e.flow(p)
	}
}

func (e *Engine) onControl(p *peer, k kind, argument, b uint64, payload []byte) error {
	if p.lane.In != nil {
		p.lane.Prepare() // most of these are answered
	}
	in := reader{rest: payload}
	switch k {
	case frameBye:
		return errLeft
	case frameAbort:
		e.breakStream(p, e.blame(p, ErrAborted))
	case frameCredit:
		return e.onCredit(p, b)
	case frameOffer, framePick:
		return e.onOffer(p, k, argument, b, &in)
	case frameGrant:
		return e.onGrant(p, b, int(argument))
	case frameResume:
		return e.onResume(p, b, int(argument), payload)
	case frameShare:
		return e.onShare(p, b, int(argument), &in)
	case frameDecline:
		e.onDecline(p, b)
	case framePulled, frameTaken:
		e.onRead(p, b, k == frameTaken)
	case frameDone:
		e.onDone(p, b)
	case frameCancel:
		e.onCancel(p, b)
	case frameRefuse:
		e.onRefuse(p, b, in.text())
	case frameHolding:
		e.onHolding(p, argument != 0)
	case frameWant:
		return e.onWant(p, argument)
	case framePicked:
		return e.onPicked(p, b, argument != 0)
	case frameQuit:
		return e.onQuit(p, argument, b, &in)
	case frameOpen:
		return e.onOpen(p, argument, b, in.word() != 0)
	case frameOutcome:
		return e.onOutcome(p, outcome(argument), b, &in)
	case frameRelease:
		e.onRelease(p, b)
	case framePut:
		e.onPut(p, argument, b, payload)
	case framePutEnd:
		e.onPutEnd(p, argument, b, &in)
	case frameGet:
		return e.onGet(p, argument, b, &in)
	case frameGot:
		return e.onGot(p, argument, b, payload)
	default:
		return violation("a frame of kind %d", k)
	}
	return nil
}
