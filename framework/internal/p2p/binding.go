package p2p

import (
	"fmt"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// Ranks do not agree on the numbers of their contexts. Each rank gives a group a
// serial number, which it never uses again, and an id, which is short enough for a
// frame's header. Before a rank first uses a group with a peer, it binds its id to the
// peer's serial number. Frames are in order, so an id can be used again as soon as its
// group has closed, and nothing of a closed group has to be remembered.
//
// A Bind also subscribes its sender to the group's news: its notices, and its closing.

// A binding is what a peer's id for a group stands for.
type binding struct {
	group  *Group // nil if we had closed it, or the id has never been bound
	source int    // the peer's rank in it
}

// A subscriber is a member that has bound the group, and so may be waiting for us.
type subscriber struct {
	peer          *peer
	serial        uint64
	rank, ourRank int
}

var (
	errLeftGroup = fmt.Errorf("%w: it has closed this communicator", link.ErrPeerGone)
	errPanicked  = fmt.Errorf("%w: it closed this communicator during a panic", link.ErrPeerGone)
	errFalseRank = wire.Violation("it names itself as another rank of a group")
)

// bind returns a member's peer, and sees that it knows our id before anything else that we send it.
func (g *Group) bind(rank int) *peer {
	m := &g.members[rank]
	if !m.bound {
		m.bound = true
		m.peer.link.Post(wire.Bind{ID: g.id, Group: m.serial, SenderGroup: g.serial, SenderRank: g.rank, ReceiverRank: rank}.Encode())
	}
	return m.peer
}

// onGroupFrame handles the frames that concern a whole group.
func (p *peer) onGroupFrame(h transport.Header, payload []byte) error {
	e := p.endpoint
	switch wire.KindOf(h) {
	case wire.KindBind:
		bind, err := wire.ParseBind(h, payload, len(e.peers))
		if err != nil {
			return err
		}
		return p.onBind(bind)
	case wire.KindLeave:
		return p.onLeave(wire.ParseLeave(h))
	}
	notice, err := wire.ParseNotice(h, payload, len(e.peers))
	if g := e.groups[notice.Group]; g != nil && err == nil {
		g.owner.Hear(notice)
	}
	return err
}

func (p *peer) onBind(f wire.Bind) error {
	g, s := p.endpoint.groups[f.Group], subscriber{p, f.SenderGroup, f.SenderRank, f.ReceiverRank}
	switch {
	case g == nil:
		p.link.Post(wire.Leave{Group: f.SenderGroup, Rank: f.ReceiverRank, Died: p.endpoint.diedIn[f.Group]}.Encode())
	case g.members != nil && !g.isMember(s):
		return errFalseRank
	default:
		g.subscribers[p] = s
		if g.notice != nil {
			p.notify(s.serial, *g.notice)
		}
	}
	for len(p.bindings) <= f.ID {
		p.bindings = append(p.bindings, binding{})
	}
	p.bindings[f.ID] = binding{g, f.SenderRank}
	return nil
}

// isMember reports whether a subscriber of an open group has given its true rank, and ours.
func (g *Group) isMember(s subscriber) bool {
	return s.ourRank == g.rank && s.rank < len(g.members) && g.members[s.rank].peer == s.peer
}

// cutOffFalseRanks cuts off the peers that bound the group under a false rank before Open could check
// that, and drops what they have sent there. It may leave the monitor.
func (g *Group) cutOffFalseRanks() {
	for _, s := range g.subscribers {
		if g.isMember(s) {
			continue
		}
		s.peer.link.CutOff(errFalseRank)
		for i := range g.contexts {
			for _, m := range g.contexts[i].messages.Items() {
				if m.peer == s.peer {
					m.drop()
				}
			}
		}
	}
}

// onLeave handles a member's closing of a group. It has cancelled its sends there before.
func (p *peer) onLeave(leave wire.Leave) error {
	g := p.endpoint.groups[leave.Group]
	if g == nil {
		return nil
	}
	if leave.Rank >= len(g.members) || g.members[leave.Rank].peer != p || leave.Rank == g.rank {
		return errFalseRank
	}
	cause := errLeftGroup
	if leave.Died {
		cause = errPanicked
	}
	g.lose(leave.Rank, p.link.Farewell(cause, leave.Died))
	return nil
}

// Tell has the group's owner hear a notice of this rank's own.
func (g *Group) Tell(notice wire.Notice) { g.endpoint.poller.Do(func() { g.owner.Hear(notice) }) }

// Announce sets the group's notice. Every member that waits for this rank gets it, now or when it
// first does. So do our two neighbours, and if each member announces what it hears, the notice goes
// round the whole group. It is called inside the monitor.
func (g *Group) Announce(notice wire.Notice) {
	g.notice = &notice
	for _, s := range g.subscribers {
		s.peer.notify(s.serial, notice)
	}
	g.tellNeighbours()
}

func (p *peer) notify(group uint64, notice wire.Notice) {
	notice.Group = group
	p.link.Post(notice.Encode())
}

// tellNeighbours sends the notice to the nearest living member on either side.
func (g *Group) tellNeighbours() {
	if g.notice == nil || g.closed || g.members == nil {
		return
	}
	size := len(g.members)
	for _, step := range []int{1, size - 1} {
		rank := (g.rank + step) % size
		for rank != g.rank && g.members[rank].fate != nil {
			rank = (rank + step) % size
		}
		if rank != g.rank {
			p := g.bind(rank)
			p.notify(g.members[rank].serial, *g.notice)
			p.link.Expect()
		}
	}
}
