package p2p

import (
	"fmt"
	"slices"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// Ranks do not agree on the numbers of their tag spaces. Each rank gives a group a
// serial number, which it never uses again, and an id, which is short enough for a
// frame's header. Before a rank first uses a group with a peer, it binds its id to the
// peer's serial number. Frames are in order, so an id can be used again as soon as its
// group has closed, and nothing of a closed group has to be remembered.
//
// A Bind also subscribes its sender to the group's news: its notices, and its closing.

// A binding is what a peer's id for a group stands for.
type binding struct {
	group  *Membership // nil if we had closed it, or the id has never been bound
	source int         // the peer's rank in it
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
func (g *Membership) bind(rank int) *peer {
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
	switch g := e.groups[notice.Group]; {
	case err != nil:
	case g != nil:
		if rank := g.RankOf(p.link.Info().Rank); rank >= 0 && notice.Revoked {
			g.members[rank].knowsRevoked = true
		}
		g.owner.Hear(notice)
		g.forgetIfDone()
	case e.Missing != nil:
		e.Missing.Hear(notice)
	}
	return err
}

func (p *peer) onBind(f wire.Bind) error {
	e := p.endpoint
	if e.groups[f.Group] == nil && e.Missing != nil {
		e.Missing.Need(f.Group)
	}
	g, s := e.groups[f.Group], subscriber{p, f.SenderGroup, f.SenderRank, f.ReceiverRank}
	switch {
	case g == nil || g.closed:
		g = nil
		p.link.Post(wire.Leave{Group: f.SenderGroup, Rank: f.ReceiverRank, Died: e.diedIn[f.Group%wire.DuplicateOffset]}.Encode())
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
func (g *Membership) isMember(s subscriber) bool {
	return s.ourRank == g.rank && s.rank < len(g.members) && g.members[s.rank].peer == s.peer
}

// cutOffFalseRanks cuts off the peers that bound the group under a false rank before Open could check
// that, and drops what they have sent there. It may leave the monitor.
func (g *Membership) cutOffFalseRanks() {
	for _, s := range g.subscribers {
		if g.isMember(s) {
			continue
		}
		s.peer.link.CutOff(errFalseRank)
		for i := range g.spaces {
			for _, m := range g.spaces[i].messages.Items() {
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
	if g == nil || g.closed && leave.Rank == g.rank { // a rank that has bound its own group hears of its own Close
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
func (g *Membership) Tell(notice wire.Notice) { g.endpoint.poller.Do(func() { g.owner.Hear(notice) }) }

// Announce sets the group's notice. Every member that waits for this rank gets it, now or when it
// first does. So do our two neighbours, and if each member announces what it hears, the notice goes
// round the whole group. It is called inside the monitor.
func (g *Membership) Announce(notice wire.Notice) {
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

// neighbours returns the nearest member on either side that is not gone, if there is any.
func (g *Membership) neighbours() (ranks []int) {
	size := len(g.members)
	for _, step := range []int{1, size - 1} {
		for rank := (g.rank + step) % max(size, 1); rank != g.rank; rank = (rank + step) % size {
			if g.members[rank].fate == nil {
				ranks = append(ranks, rank)
				break
			}
		}
	}
	return ranks
}

// tellNeighbours sends the notice to the nearest living member on either side. If it revokes the group, it
// also goes once to each member that is known to have closed that, and may still use one that derives from it.
// A rank that is leaving the job will not learn whether its neighbours have closed, so it tells every member.
// That makes no new connection, and so reaches only those that have one.
func (g *Membership) tellNeighbours() {
	if g.notice == nil || g.endpoint.groups[g.serial] == nil {
		return
	}
	for rank := range g.members {
		if m := &g.members[rank]; g.notice.Revoked && (m.fate != nil || g.endpoint.closed) && !m.knowsRevoked && m.peer.link.Fate() == nil {
			m.knowsRevoked = true
			m.peer.notify(m.serial, *g.notice)
		}
	}
	for _, rank := range g.neighbours() {
		p := g.bind(rank)
		p.notify(g.members[rank].serial, *g.notice)
		p.link.Expect()
	}
	g.forgetIfDone()
}

// forgetIfDone removes a closed group from the endpoint. A revoked one stays until both neighbours have
// sent the notice back, and so will pass it on. Either may instead prove to be gone, and then this rank
// must tell the next.
func (g *Membership) forgetIfDone() {
	e := g.endpoint
	unaware := func(rank int) bool { return !g.members[rank].knowsRevoked }
	if !g.closed || e.groups[g.serial] == nil || g.notice != nil && g.notice.Revoked && slices.ContainsFunc(g.neighbours(), unaware) {
		return
	}
	delete(e.groups, g.serial)
	e.freeIDs = append(e.freeIDs, g.id)
}
