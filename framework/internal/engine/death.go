package engine

import (
	"errors"
	"fmt"
)

// lose ends a peer for good. Its messages that have arrived whole can still be
// received. Every request that needs more of it fails.
func (e *Engine) lose(p *peer, cause error) {
	if !errors.Is(cause, ErrPeerGone) {
		cause = fmt.Errorf("%w: %w", ErrPeerGone, cause)
	}
	e.debug(p, "peer gone", "cause", cause.Error())
	p.gone = e.blame(p, cause)
	p.stopDialing()
	e.onHolding(p, false)
	e.breakStream(p, p.gone)
	for _, msg := range p.offers {
		e.discard(msg)
	}
	e.failPending(p, p.gone)
	e.disconnect(p)

	e.departed++
	if !errors.Is(cause, errLeft) {
		e.deaths = append(e.deaths, p)
	}
	e.reportDeaths()
	signal(e.peerSettled)
}

// unreachable fails what waits for a peer that could not be dialled but may be
// alive. The next call dials again.
func (e *Engine) unreachable(p *peer, cause error) {
	err := e.blame(p, fmt.Errorf("cannot connect: %w", cause))
	p.stopDialing()
	e.failPending(p, err)
	if e.watchingAll {
		e.watchingAll = false
		if r := e.oldestWildcard(); r != nil {
			r.status.Source = p.rank
			e.finish(r, err)
		}
	}
	signal(e.peerSettled)
}

func (e *Engine) failPending(p *peer, err error) {
	p.controls = nil
	for _, r := range p.appendPending(e.probes.appendTo(e.matches.appendPosted(nil))) {
		if r.peer != p {
			continue
		}
		// A peer that we cut off is still running, and must start no copy to or
		// from a buffer that goes back to its caller.
		switch {
		case r.stage < posted && r.latch.word != nil && !r.latch.set(latchRevoked, latchCommitted) && r.latch.has(latchCommitted):
			e.sent(r, directPath(r.exported))
		case r.stage < posted:
			e.finish(r, err)
		default:
			r.written()
			r.status.Source = p.rank
			e.finish(r, err)
		}
	}
	// Finishing a Put or Get may have queued the release of its lease.
	p.backlog, p.controls = backlog{}, nil
}

// disconnect closes a peer's connection, for which no request may be pending.
func (e *Engine) disconnect(p *peer) {
	if p.out == nil {
		return
	}
	e.endLeases(p)
	p.traffic.counters = p.counters()
	e.poller.cool(func(other *peer) bool { return other == p })
	_ = p.out.Close()
	_ = p.in.Close()
	p.lane = &noLane
	p.in, p.out, p.direct, p.latches, p.maxEagerFrame = nil, nil, nil, latches{}, -1
}

// expectAny readies a receive or probe for any source. To learn of a death it
// needs a connection to every rank.
func (e *Engine) expectAny(r *request) {
	if e.closed {
		e.finish(r, ErrClosed)
		return
	}
	if !e.watchingAll {
		e.watchingAll = true
		for rank := range e.peers {
			if rank != e.config.Rank {
				e.dial(&e.peers[rank])
			}
		}
	}
	e.reportDeaths()
}

// reportDeaths fails one receive for any source per death, and all of them once
// nobody is left to send.
func (e *Engine) reportDeaths() {
	for len(e.deaths) > 0 {
		r := e.oldestWildcard()
		if r == nil {
			return
		}
		p := e.deaths[0]
		e.deaths = e.deaths[1:]
		r.status.Source = p.rank
		e.finish(r, p.gone)
	}
	if e.departed == 0 || e.departed < len(e.peers)-1 {
		return
	}
	if self := &e.peers[e.config.Rank]; self.in != nil {
		for e.oldestWildcard() != nil && e.serve(self) {
		}
	}
	other := &e.peers[(e.config.Rank+1)%len(e.peers)]
	for _, r := range e.probes.appendTo(e.matches.appendPosted(nil)) {
		if r.peer == nil {
			e.finish(r, e.blame(other, errAllGone))
		}
	}
}

// oldestWildcard returns the first receive for any source, else the first such
// probe, else nil.
func (e *Engine) oldestWildcard() *request {
	var oldest *request
	if e.matches.anySource > 0 {
		for _, r := range e.matches.appendPosted(nil) {
			if r.peer == nil && r.expired() == nil && (oldest == nil || r.order < oldest.order) {
				oldest = r
			}
		}
	}
	for n := e.probes.head; n != nil && oldest == nil; n = n.next {
		if n.item.peer == nil {
			oldest = n.item
		}
	}
	return oldest
}
