package engine

import (
	"context"
	"sync/atomic"

	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// A peer is another rank, or this one, as the engine sees it.
type peer struct {
	rank int

	// In and out are one connection, except to ourselves. Both are nil unless
	// the peer is connected.
	in, out transport.Conn
	lane    *shm.Lane // their rings; it has none if they are not so made
	// maxEagerFrame is the longest message that goes in one frame; -1 unless the
	// peer is connected.
	maxEagerFrame int
	credit        int // what we may still send unasked
	owed          int // what we have consumed and not yet given back
	charged       int // what its messages here have taken, owed included
	justSent      int // the cost of the messages that went at once since the last watch
	traffic       traffic
	// sentBeforeWatch tells a one-way stream from an exchange; see watchPosted.
	sentBeforeWatch uint64

	controls []control     // frames that found no room; they go first
	sends    list[request] // the first one may be streaming
	backlog  backlog

	stream     stream
	unexpected list[message] // users' messages, oldest first
	internal   list[message]
	ahead      int // the length of internal

	// Offers by id: ours, the peer's that await a receive, and those that have one.
	offered  byID
	offers   map[uint64]*message
	accepted byID

	// One-sided access by id: our requests, and the peer's leases and Gets.
	accesses byID
	leases   map[uint64]*lease
	serving  byID
	borrowed []*loan // oldest first

	lastID uint64

	filler             transport.Filler // nil if the connection is not
	firstPiece         int              // the longest one: the receiver cannot place it in advance
	chunk, eagerLimit  int
	directMin, pullMin int
	direct             transport.Direct // nil if the connection is not
	latches            latches
	helps              helpRecord

	hot, lively bool             // polled every round; has had work since the last sweep
	armed       transport.Events // what the connection will wake us for
	woken       atomic.Bool
	wake        func()

	known      bool // in poller.known
	cancelDial context.CancelFunc
	standby    *greeted // the peer's own dial, while ours may still win
	route      string
	broken     error // from Send; it counts once the last frame is read
	gone       error // final
	holding    bool  // it holds messages back for want of credit
	quit       quit
}

// A control is a frame that waits for room.
type control struct {
	header  transport.Header
	payload []byte
	commits *request // finishes when the frame has gone
}

var noLane shm.Lane

func (p *peer) init(e *Engine, rank int) {
	p.rank, p.maxEagerFrame, p.lane = rank, -1, &noLane
	p.wake = func() {
		p.woken.Store(true)
		e.poller.ring()
	}
}

// clear reports whether a new message may go out at once, ahead of nothing.
func (p *peer) clear() bool {
	return p.sends.empty() && len(p.controls) == 0 && p.backlog.requests.empty()
}

// outbound reports whether frames wait for room.
func (p *peer) outbound() bool { return !p.sends.empty() || len(p.controls) > 0 }

// appendPending adds the unfinished requests that are tied to this peer, other
// than posted receives and probes, each once.
func (p *peer) appendPending(all []*request) []*request {
	for _, l := range [...]*list[request]{&p.backlog.requests, &p.sends} {
		for n := l.head; n != nil; n = n.next {
			if r := n.item; r.id == 0 && (l == &p.sends || r.stage == held) {
				all = append(all, r)
			}
		}
	}
	for _, t := range [...]*byID{&p.offered, &p.accepted, &p.accesses, &p.serving} {
		all = t.appendTo(all)
	}
	if r := p.stream.request; r != nil && r.id == 0 {
		all = append(all, r)
	}
	return all
}

// put hands a frame to the connection, and reports whether it was taken.
func (p *peer) put(h transport.Header, payload []byte) bool {
	err := p.out.Send(h, payload)
	if err != nil && err != transport.ErrFull && p.broken == nil { //nolint:errorlint // ErrFull comes unwrapped
		p.broken = err
	}
	return err == nil
}

// body starts the payload of a control frame in the engine's scratch space.
func (e *Engine) body() body { return e.scratch[:0] }

// control sends a frame that needs no credit, now or when there is room. It may
// overtake messages, but not other control frames.
func (e *Engine) control(p *peer, h transport.Header, payload []byte) (sent bool) {
	if p.out == nil && p.cancelDial == nil {
		return false
	}
	if p.out != nil && len(p.controls) == 0 && p.put(h, payload) {
		return true
	}
	p.controls = append(p.controls, control{header: h, payload: append([]byte(nil), payload...)})
	e.attend(p)
	return false
}

// flushControls reports whether any waiting control frame went out.
func (e *Engine) flushControls(p *peer) bool {
	n := 0
	for ; n < len(p.controls) && p.put(p.controls[n].header, p.controls[n].payload); n++ {
		if r := p.controls[n].commits; r != nil {
			e.sent(r, directPath(r.exported))
		}
	}
	clear(p.controls[:n])
	p.controls = p.controls[n:]
	return n > 0
}
