package engine

import "context"

// A receive from one peer with one tag may watch that peer's connection itself
// for a moment, and take short messages straight from it. Anything unusual sends
// it the way of every other request.

const (
	// directPolls is how long a receive watches its peer's connection alone,
	// about a microsecond, before it is posted and polls for everybody.
	directPolls = 256
	// directRuns is how many receives in a row may do so, to be fair to the rest.
	directRuns = 64
	// directBatch bounds the messages that one watch takes.
	directBatch = 128
)

// mayWatch reports whether nothing else needs the poller just now.
func (e *Engine) mayWatch(p *peer) bool {
	w := &e.poller
	w.runs++
	return w.runs%directRuns != 0 && p.hot && w.current == nil && !e.closed &&
		!p.outbound() && p.stream.remaining == 0 && e.jobs.empty()
}

// unclaimed reports whether the next message with a tag would go to a new receive.
func (e *Engine) unclaimed(p *peer, tag int) bool {
	return e.matches.firstFrom(p, tag) == nil && e.matches.firstPosted(p.rank, tag) == nil &&
		(tag < internalTag || !p.quit.covers(tag))
}

// receive is a blocking receive. It is posted only if watching does not end it.
func (e *Engine) receive(ctx context.Context, from, tag int, buf []byte) (Status, error) {
	if from == Any || tag == Any || !e.mayWatch(&e.peers[from]) || !e.unclaimed(&e.peers[from], tag) {
		return e.collect(e.startReceive(ctx, from, tag, buf))
	}
	p := &e.peers[from]
	conn, awaited := p.in, header(frameEager, uint64(tag), 0).A
	for i := range directPolls {
		h, payload, ok, err := conn.Poll()
		if !ok {
			if err != nil || e.contended.Load() != 0 {
				break
			}
			continue
		}
		if i > 0 {
			e.poller.spin.Earn()
		}
		cost := creditFor(tag, len(payload))
		if h.A != awaited || len(payload) > len(buf) || p.charged+cost > e.window {
			r := e.startReceive(ctx, from, tag, buf)
			e.dispatch(p, h, payload)
			return e.collect(r)
		}
		size := p.take(buf, payload)
		e.consumed(p, size, cost)
		return Status{from, tag, size}, nil
	}
	return e.collect(e.startReceive(ctx, from, tag, buf))
}

// consumed releases the frame of a message that went straight to its receive.
func (e *Engine) consumed(p *peer, size, cost int) {
	p.in.Release()
	p.charged += cost
	p.countReceived(size, byEager)
	e.repay(p, cost)
}

// watchPosted serves a posted receive, those before it in its queue, and those
// after it for as long as their messages are there.
func (e *Engine) watchPosted(r *request) {
	p, q, m := r.peer, r.queue, &e.matches
	if m.anySource|m.anyTag != 0 || !e.mayWatch(p) {
		return
	}
	conn, awaited := p.in, header(frameEager, uint64(q.tag), 0).A
	for polls, batch := 0, 0; polls < directPolls && batch < directBatch; {
		h, payload, ok, err := conn.Poll()
		if !ok {
			if polls++; r.stage == finished || err != nil || e.contended.Load() != 0 {
				return
			}
			continue
		}
		if polls > 0 {
			e.poller.spin.Earn()
		}
		next, cost := q.posted.first(), messageCost+len(payload)
		if h.A != awaited || len(payload) > len(next.buf) || p.charged+cost > e.window || next.expired() != nil {
			e.dispatch(p, h, payload)
			return
		}
		size := p.take(next.buf, payload)
		e.consumed(p, size, cost)
		m.unpost(next)
		next.stage, next.status, next.buf, next.ctx = finished, Status{p.rank, q.tag, size}, nil, nil
		if next.sleeping {
			e.poller.rouse(next)
		}
		if batch++; q.posted.empty() {
			return
		}
	}
}
