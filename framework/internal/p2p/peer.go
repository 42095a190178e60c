package p2p

import (
	"fmt"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/list"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// A peer is the messages to and from one rank of the job, in all groups. It is that
// link's [link.MessageHandler].
type peer struct {
	endpoint *Endpoint
	link     *link.Link

	// Ours.
	eagerLimit      int // the longest message that is sent unasked
	maxWhole        int // and the longest of those that needs no outbound, or -1 without a connection
	sendWindow      sendWindow
	lastID          uint64
	outbounds       byID[outbound]
	blockedOnCredit list.List[*outbound] // the short offers, oldest first

	// The peer's.
	bindings      []binding // by its id for the group
	receiveWindow receiveWindow
	offers        byID[message]
	eager         *message            // the eager message whose pieces are coming
	filling       *inbound            // the one that had the latest piece
	ahead         *message            // the one that was granted before it had a receive; see lookAhead
	unclaimed     list.List[*inbound] // those with a contested Grant

	messagesSent, bytesSent, messagesReceived, bytesReceived uint64
	// These are also set outside the monitor, by one-sided access.
	lastPath  atomic.Uint32
	usedPaths atomic.Uint64 // a bit for each
}

// Connected implements [link.Handler].
func (p *peer) Connected() {
	info := p.link.Info()
	p.eagerLimit = min(p.endpoint.eagerLimit, info.Credit/4)
	p.maxWhole = min(p.eagerLimit, info.Short, info.DirectMin-1)
	p.sendWindow.add(info.Credit)
}

// Frame implements [link.Handler].
func (p *peer) Frame(h transport.Header, payload []byte) error {
	switch kind := wire.KindOf(h); kind {
	case wire.KindEager:
		return p.onEager(h, payload)
	case wire.KindOffer:
		return p.onOffer(h, payload)
	case wire.KindData:
		return p.onData(h, payload)
	case wire.KindCopied, wire.KindDeclined, wire.KindConfirm, wire.KindCancel:
		return p.onSenderSignal(kind, wire.ParseSignal(h))
	case wire.KindGrant, wire.KindShare, wire.KindPulled, wire.KindTaken, wire.KindRefuse:
		return p.onReceiverFrame(h, payload)
	case wire.KindCredit:
		p.onCredit(int(min(wire.ParseSignal(h), wire.MaxCredit)))
		return nil
	}
	return p.onGroupFrame(h, payload)
}

// onReceiverFrame handles an answer to one of our offers.
func (p *peer) onReceiverFrame(h transport.Header, payload []byte) error {
	o := p.outbounds.items[wire.ParseSignal(h)]
	switch kind := wire.KindOf(h); {
	case o == nil: // it has been cancelled, or has gone unasked
	case kind == wire.KindGrant:
		grant, err := wire.ParseGrant(h, payload)
		if err != nil {
			return err
		}
		return o.onGrant(grant)
	case kind == wire.KindRefuse:
		o.abandon(&link.PeerError{Rank: o.to, Err: fmt.Errorf("it could not copy the message: %.400q", payload)})
	case kind == wire.KindShare:
		share, err := wire.ParseShare(h, payload)
		if err != nil {
			return err
		}
		return o.onShare(share)
	case kind == wire.KindTaken: // it has what it needs, and has committed the message
		o.succeed(pathThrough(&o.region))
	default: // Pulled: it has what it needs, and asks whether the send still stands
		o.stage = confirming
		p.link.EnqueueBulk(&o.slot)
	}
	return nil
}

// Sink implements [link.MessageHandler].
func (p *peer) Sink() (transport.Header, []byte) {
	if in := p.filling; in != nil && in.place != discarded {
		return wire.Data(in.message.id, 0), in.buf[in.have:in.end]
	}
	return transport.Header{}, nil
}

// Filled implements [link.MessageHandler].
func (p *peer) Filled(n int) { p.filling.filled(n) }

// inGroups calls f for each open group that has the peer, with its rank there.
func (p *peer) inGroups(f func(g *Membership, rank int)) {
	for _, g := range p.endpoint.allGroups() {
		if rank := g.RankOf(p.link.Info().Rank); rank >= 0 {
			f(g, rank)
		}
	}
}

// Unreachable implements [link.Handler].
func (p *peer) Unreachable(cause error) {
	p.inGroups(func(g *Membership, rank int) {
		watched := g.watchingAll
		g.watchingAll = false
		for i := range g.spaces {
			g.spaces[i].unreachable(rank, &link.PeerError{Rank: rank, Err: cause}, watched)
		}
	})
}

// Gone implements [link.Handler]. Messages that have come whole can still be received.
func (p *peer) Gone(fate link.Fate) {
	p.dropUnfinished()
	p.inGroups(func(g *Membership, rank int) { g.lose(rank, fate) })
}

// Disconnecting implements [link.Handler]. Every send has ended by now, since the peer is gone or we have closed.
func (p *peer) Disconnecting() { p.dropUnfinished() }

// dropUnfinished discards the peer's messages that are not whole, and matches their receives again. That
// includes the receives of closed groups, which were waiting for the peer to finish its half. No tag space
// is settled until all are discarded, or a receive would be tied to the next of them.
func (p *peer) dropUnfinished() {
	var spaces []*TagSpace
	p.maxWhole = -1
	drop := func(m *message) {
		if m.inbound != nil {
			m.inbound.stopWriters() // a peer that we have cut off must at least start no copy
		}
		spaces = append(spaces, m.space)
		m.drop()
	}
	for _, m := range p.offers.items {
		drop(m)
	}
	if p.eager != nil {
		drop(p.eager)
	}
	for _, ts := range spaces {
		ts.settle()
	}
}
