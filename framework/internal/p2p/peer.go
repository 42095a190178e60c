package p2p

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/list"
	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// A peer is the messages to and from one rank of the job, in all groups. It is that
// link's [link.MessageHandler].
type peer struct {
	endpoint *Endpoint
	link     *link.Link

	// The send lock guards these.
	maxAtOnce               int // the longest message that may skip the backlog, or -1
	credit                  int // what we may spend
	receipts                receiptRing
	messagesSent, bytesSent uint64

	// These need no lock.
	owed      atomic.Int64 // credit to return
	allowed   atomic.Int64 // all that the peer has been allowed beyond the first window
	blocked   atomic.Bool  // the peer holds messages back
	lastPath  atomic.Uint32
	usedPaths atomic.Uint64 // a bit for each

	// The receive lock guards these.
	bindings                        []binding // by the peer's id for the group
	recent                          recentContext
	charged                         int64 // the cost of all its messages so far
	gatherLimit                     int
	gathered                        int // the cost of consumed messages that is in neither charged nor owed
	messagesReceived, bytesReceived uint64
	eagerLimit                      int
	backlog                         backlog
	outbounds                       match.Index[outbound] // by id
	inbounds                        match.Index[inbound]  // by id
	early                           match.Index[inbound]  // by context, in order of place
	eager                           *inbound              // the eager message under way
	filling                         *inbound              // the one that had the latest piece
	unclaimed                       list.List[*inbound]   // those with a contested Grant
	spareOutbounds                  []*outbound
	spareInbounds                   []*inbound

	wantedMu sync.Mutex // a leaf
	wanted   map[wire.Want]bool
}

// Connected implements [link.Handler].
func (p *peer) Connected() {
	window := p.link.Limits().Credit
	p.eagerLimit = min(p.endpoint.eagerLimit, window/4)
	p.gatherLimit = p.endpoint.window / 16
	p.addCredit(window)
	p.release()
}

// Frame implements [link.Handler].
func (p *peer) Frame(h transport.Header, payload []byte) error {
	switch wire.KindOf(h) {
	case wire.KindEarly:
		return p.onEarly(h, payload)
	case wire.KindOffer:
		return p.onOffer(h, payload)
	case wire.KindData, wire.KindCopied, wire.KindDeclined, wire.KindConfirm, wire.KindCancel:
		return p.onInboundFrame(wire.ParseSignal(h), payload)
	case wire.KindGrant, wire.KindShare, wire.KindPulled, wire.KindTaken, wire.KindRefuse:
		return p.onOutboundFrame(h, payload)
	case wire.KindCredit:
		p.addCredit(int(min(wire.ParseSignal(h).Number, wire.MaxCredit)))
	case wire.KindHeld:
		return p.onHeld(payload)
	case wire.KindWant:
		want, err := wire.ParseWant(h)
		if err == nil {
			p.onWant(want)
		}
		return err
	case wire.KindTurn:
		turn := wire.ParseTurn(h)
		if c, _ := p.resolve(wire.Envelope{Context: turn.Context}); c != nil {
			p.promote(c, turn.Place)
		}
	case wire.KindBind:
		return p.onBind(h, payload)
	case wire.KindLeave:
		return p.onLeave(wire.ParseLeave(h))
	case wire.KindNotice:
		notice, err := wire.ParseNotice(h, payload, len(p.endpoint.peers))
		if g := p.endpoint.group(notice.Group); g != nil && err == nil {
			g.owner.Hear(notice)
		}
		return err
	}
	return nil
}

func (p *peer) onInboundFrame(f wire.Signal, payload []byte) error {
	in := p.eager
	if f.Number != 0 {
		in = p.inbounds.First(f.Number)
	}
	switch {
	case in == nil: // its context has failed
	case f.Kind == wire.KindData:
		return in.onPiece(payload)
	case f.Kind == wire.KindCancel:
		in.drop(nil)
	case f.Kind != wire.KindConfirm:
		in.onHalf(f.Kind == wire.KindCopied)
	case in.stage == awaiting && in.have == in.message.size:
		in.arrive()
	default:
		return wire.Violation("a confirmation out of turn")
	}
	return nil
}

func (p *peer) onOutboundFrame(h transport.Header, payload []byte) error {
	f := wire.ParseSignal(h)
	o := p.outbounds.First(f.Number)
	if o == nil {
		return nil // it was cancelled
	}
	if !o.isOffer || o.stage == held || o.stage == queued {
		return wire.Violation("an answer to no offer")
	}
	switch f.Kind {
	case wire.KindGrant:
		grant, err := wire.ParseGrant(h, payload)
		if err != nil {
			return err
		}
		return o.onGrant(grant)
	case wire.KindShare:
		share, err := wire.ParseShare(h, payload)
		if err != nil {
			return err
		}
		return o.onShare(share)
	case wire.KindPulled:
		o.stage = confirming
		p.link.Enqueue(&o.slot)
	case wire.KindTaken:
		o.succeed(directPath(o.region))
	default:
		o.retire(&link.PeerError{Rank: o.to, Err: fmt.Errorf("%w: %q", ErrAborted, wire.ParseRefuse(h, payload).Cause)})
	}
	return nil
}

// Sink implements [link.MessageHandler].
func (p *peer) Sink() (transport.Header, []byte) {
	if in := p.filling; in != nil {
		return wire.Data(in.id), in.buf[in.have:in.end]
	}
	return transport.Header{}, nil
}

// Filled implements [link.MessageHandler].
func (p *peer) Filled(n int) { p.filling.filled(n) }

func (p *peer) onBind(h transport.Header, payload []byte) error {
	f, err := wire.ParseBind(h, payload, len(p.endpoint.peers))
	if err != nil {
		return err
	}
	g, s := p.endpoint.group(f.Group), subscriber{p, f.SenderGroup, f.SenderRank, f.ReceiverRank}
	subscribed := g != nil && g.subscribe(s)
	if !subscribed {
		g = nil
		p.link.Post(wire.Leave{Group: f.SenderGroup, Rank: f.ReceiverRank, Died: p.endpoint.hasDiedIn(f.Group)}.Encode())
	} else if g.opened.Load() && !g.isMember(s) {
		return errBadBind
	}
	for len(p.bindings) <= f.ID {
		p.bindings = append(p.bindings, binding{})
	}
	p.bindings[f.ID], p.recent = binding{g, f.SenderGroup, f.SenderRank}, recentContext{}
	return nil
}

func (p *peer) onLeave(leave wire.Leave) error {
	g := p.endpoint.group(leave.Group)
	if g == nil {
		return nil
	}
	if !g.opened.Load() || leave.Rank >= len(g.members) || g.members[leave.Rank].peer != p {
		return wire.Violation("it leaves a group as another rank")
	}
	p.promoteAll(g)
	cause := errLeftGroup
	if leave.Died {
		cause = errPanicked
	}
	g.lose(leave.Rank, p.link.Farewell(cause, leave.Died))
	p.endFailedTransfers()
	return nil
}

// Unreachable implements [link.Handler]. It notes which receives are waiting before it fails any
// call. A program that sees the error may post a new receive at once, and that one starts its own dial.
func (p *peer) Unreachable(cause error) {
	var fails []func()
	for _, g := range p.endpoint.allGroups() {
		if rank := g.RankOf(p.link.Rank()); rank >= 0 {
			watched := g.watchingAll.Swap(false)
			for i := range g.contexts {
				fails = append(fails, g.contexts[i].unreachable(rank, &link.PeerError{Rank: rank, Err: cause}, watched))
			}
		}
	}
	for _, o := range p.outbounds.Items() {
		o.abandon(&link.PeerError{Rank: o.to, Err: cause})
	}
	for _, fail := range fails {
		fail()
	}
}

// Gone implements [link.Handler]. Messages that have arrived whole can still be received.
func (p *peer) Gone(fate link.Fate) {
	p.setMaxAtOnce(-1)
	p.setBlocked(false)
	p.endTransfers(func(o *outbound) error { return o.context.group.failure(o.to) })
	for _, g := range p.endpoint.allGroups() {
		p.promoteAll(g)
		if rank := g.RankOf(p.link.Rank()); rank >= 0 {
			g.lose(rank, fate)
		}
	}
}

// Disconnecting implements [link.Handler].
func (p *peer) Disconnecting() {
	p.setMaxAtOnce(-1)
	p.endTransfers(func(*outbound) error { return link.ErrClosed })
}

// endTransfers ends whatever needs more of the connection.
func (p *peer) endTransfers(cause func(*outbound) error) {
	for _, o := range p.outbounds.Items() {
		o.abandon(cause(o))
	}
	for _, in := range p.inbounds.Items() {
		if in.context != nil && in.stage != arrived {
			in.senderMayWrite() // a peer that we have cut off must at least start no copy
			in.drop(nil)
		}
	}
}

// endFailedTransfers ends those of contexts that have failed, and the sends to a member
// that has left.
func (p *peer) endFailedTransfers() {
	for _, o := range p.outbounds.Items() {
		if err := cmp.Or(o.context.Err(), o.context.group.failure(o.to)); err != nil {
			o.abandon(err)
		}
	}
	for _, in := range p.inbounds.Items() {
		if in.context != nil && in.context.Err() != nil && !in.senderMayWrite() {
			in.drop(nil)
		}
	}
	p.release()
	p.link.Flush()
}

// pendingSends counts the sends of a context that have not finished or been cancelled.
func (p *peer) pendingSends(c *Context) (n int) {
	for _, o := range p.outbounds.Items() {
		if o.context == c && !o.word.Has(committed) && o.request.ctx.Err() == nil {
			n++
		}
	}
	return n
}
