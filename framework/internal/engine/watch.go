package engine

import "context"

// A receive from one peer with one tag may watch that peer's ring itself for a
// moment, and take short messages straight from it. So may any receive for the
// later pieces of its message. Anything unusual sends it the way of every other
// request.

const (
	// watchPolls is how long a ring is watched, about half a microsecond; and the
	// most that is added to that.
	watchPolls, maxWatchPolls = 1 << 10, 1 << 15
	// watchRuns is how many receives in a row may watch, to be fair to the rest.
	watchRuns = 256
	// watchBatch bounds the messages that one watch takes.
	watchBatch = 128
	// streamPause is how long, in polls, a receiver that has caught up with a
	// stream leaves the ring alone. Each look takes from the sender the very line
	// that it is about to write.
	streamPause = 512
	// twoLines is the longest message that is not worth preparing for.
	twoLines = 128
)

// mayWatch reports whether nothing else needs the poller just now.
func (e *Engine) mayWatch(p *peer) bool {
	w := &e.poller
	w.runs++
	return w.runs%watchRuns != 0 && p.hot && p.lane.In != nil && w.current == nil && !e.closed &&
		p.clear() && p.stream.remaining == 0 && e.jobs.empty()
}

// watch waits a moment for a frame in a peer's ring.
func (e *Engine) watch(p *peer) bool {
	ring := p.lane.In
	if ring.Ready() {
		return true
	}
	ring.Tidy()
	// An answer takes longer after a long message, or many.
	polls := watchPolls
	if e.poller.spin.Solvent() {
		polls += min(p.justSent/2, maxWatchPolls)
	}
	if p.justSent > messageCost+twoLines && p.lane.Out != nil {
		p.lane.Out.Expect(p.justSent - messageCost)
	}
	p.justSent = 0
	for i := 0; i < polls && !e.mu.Wanted(); i++ {
		if ring.Watch() {
			e.poller.spin.Earn()
			return true
		}
	}
	return false
}

// room returns the length of the longest message that the peer has credit for,
// which is negative if there is none. One that breaks the rules goes the long way,
// and is caught there.
func (e *Engine) room(p *peer) int { return e.window - p.charged - messageCost }

// receive is a blocking receive. It is posted only if watching does not end it.
func (e *Engine) receive(ctx context.Context, from, tag int, buf []byte) (Status, error) {
	if from|tag >= 0 {
		p, m := &e.peers[from], &e.matches
		room := e.room(p)
		if room >= 0 && e.mayWatch(p) && !p.quit.stops(tag) &&
			(m.unexpecteds|m.receives == 0 || m.firstFrom(p, tag) == nil && m.firstPosted(from, tag) == nil) &&
			e.watch(p) {
			p.lane.Prepare()
			if size, credit := p.lane.Receive(header(frameEager, uint64(tag), 0).A, buf[:min(len(buf), room)]); size >= 0 {
				p.addCredit(credit)
				e.repay(p, p.took(1, size, creditFor(tag, size)))
				return Status{from, tag, size}, nil
			}
		}
	}
	return e.collect(e.startReceive(ctx, from, tag, buf))
}

// follow takes the pieces of an arriving message straight from the ring, for as
// long as they keep coming.
func (e *Engine) follow(p *peer) {
	s := &p.stream
	for budget := pumpBytes; budget > 0 && len(s.dst) > 0 && len(s.dst)+s.behind <= cacheable; {
		if !p.lane.In.Ready() && (p.outbound() || !e.watch(p)) {
			return
		}
		n, credit := p.lane.Receive(header(frameMore, 0, 0).A, s.dst)
		if n < 0 {
			return
		}
		p.addCredit(credit)
		s.dst, budget = s.dst[n:], budget-n-messageCost
		e.advanceStream(p, n)
	}
}

// watchPosted serves a posted receive, those before it in its queue, and those
// after it for as long as their messages are there.
func (e *Engine) watchPosted(r *request) {
	p, q, m := r.peer, r.queue, &e.matches
	if m.anySource|m.anyTag != 0 || !e.mayWatch(p) {
		return
	}
	for left := watchBatch; left > 0; {
		if !p.lane.In.Ready() {
			if r.stage == finished {
				return
			}
			if p.traffic.messagesSent == p.sentBeforeWatch && r.link.next != nil {
				for i := 0; i < streamPause && !e.mu.Wanted(); i++ {
				}
			}
			if p.sentBeforeWatch = p.traffic.messagesSent; !e.watch(p) {
				return
			}
		}
		n := e.takePosted(p, q, left)
		if q.posted.empty() {
			m.tidy(q)
			return
		}
		if left -= n; n == 0 {
			return
		}
	}
}

// takePosted gives the short messages that are in the ring to the receives of a
// queue, and returns how many, up to a limit.
func (e *Engine) takePosted(p *peer, q *queue, limit int) (n int) {
	lane, a := p.lane, header(frameEager, uint64(q.tag), 0).A
	room, bytes := e.room(p), 0
	for ; n < limit && room >= 0; n++ {
		r := q.posted.first()
		if r == nil || r.sleeping || r.grown != nil || r.expired() != nil {
			break
		}
		size, credit := lane.Receive(a, r.buf[:min(len(r.buf), room)])
		if size < 0 {
			break
		}
		if credit != 0 {
			p.addCredit(credit)
		}
		room, bytes = room-messageCost-size, bytes+size
		q.posted.pop()
		r.stage, r.status, r.queue, r.buf = finished, Status{p.rank, q.tag, size}, nil, nil
	}
	if e.matches.receives -= n; n > 0 {
		e.repay(p, p.took(n, bytes, n*messageCost+bytes))
	}
	return n
}

// took accounts for messages that went from the ring straight to their receives,
// and returns their cost, which is to be repaid.
func (p *peer) took(messages, bytes, cost int) int {
	t := &p.traffic
	t.messagesReceived, t.bytesReceived, t.last = t.messagesReceived+uint64(messages), t.bytesReceived+uint64(bytes), byEager
	p.charged += cost
	return cost
}
