package p2p

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
)

// The tag spaces of a group.
const (
	Messages = iota
	Collectives
	Agreements
)

// A Membership is this rank's part in a group: an ordered set of the job's ranks.
type Membership struct {
	endpoint *Endpoint
	id       int
	serial   uint64
	owner    Owner
	spaces   [wire.TagSpaces]TagSpace

	// These are set by Open, and then only the members' state changes.
	rank    int
	members []member

	departed    int  // members that are gone
	watchingAll bool // every member has been bound and dialled
	subscribers map[*peer]subscriber
	notice      *wire.Notice
	closed      bool
}

// A Member names one rank of a group.
type Member struct {
	WorldRank int
	Serial    uint64 // of that rank's own Membership
}

type member struct {
	peer   *peer
	serial uint64
	bound  bool       // our Bind has been posted
	fate   *link.Fate // nil unless it is gone
	// It has told us that the group is revoked, or we have told it after it had gone.
	knowsRevoked bool
}

// An Owner makes a group's collective calls. Its methods are called inside the monitor.
type Owner interface {
	// Hear takes a notice, from another member or from [Membership.Tell].
	Hear(wire.Notice)
	// CallName describes the collective call whose messages have this tag.
	CallName(tag int) string
	// String names the group as the program knows it.
	String() string
}

// MissingGroups handles the frames for a group that has been closed, or has yet to be made. Its methods
// are called inside the monitor.
type MissingGroups interface {
	// Need is called when a peer binds the group, and may make it.
	Need(serial uint64)
	// Hear takes a notice for the group.
	Hear(wire.Notice)
}

// NewMembership returns this rank's part in a new group, which keeps what arrives for it until Open. If
// serial is 0, it gets the next serial number. It is called inside the monitor.
func (e *Endpoint) NewMembership(owner Owner, serial uint64) (*Membership, error) {
	g := &Membership{endpoint: e, id: len(e.groups), serial: serial, owner: owner, subscribers: map[*peer]subscriber{}}
	switch n := len(e.freeIDs); {
	case e.closed:
		return nil, link.ErrClosed
	case n > 0:
		g.id, e.freeIDs = e.freeIDs[n-1], e.freeIDs[:n-1]
	case g.id == wire.MaxGroups:
		return nil, fmt.Errorf("comm: %d communicators are open, which is the limit; close some", wire.MaxGroups)
	}
	if serial == 0 {
		e.lastSerial++
		g.serial = e.lastSerial
	}
	e.groups[g.serial] = g
	for i := range g.spaces {
		ts := &g.spaces[i]
		ts.endpoint, ts.group, ts.index, ts.number = e, g, i, uint32(g.id*wire.TagSpaces+i)
	}
	return g, nil
}

// Open says who the members are, and which of them this rank is. It is called inside the monitor, and
// leaves that only if a peer has bound the group already.
func (g *Membership) Open(rank int, members []Member) {
	g.rank, g.members = rank, make([]member, len(members))
	for i, m := range members {
		g.members[i].peer, g.members[i].serial = g.endpoint.peers[m.WorldRank], m.Serial
	}
	for i := range g.members {
		if fate := g.members[i].peer.link.Fate(); fate != nil {
			g.lose(i, *fate)
		}
	}
	g.cutOffFalseRanks()
	g.tellNeighbours()
}

// These six methods only read what is fixed, and so may be called inside the monitor or outside.

// Serial returns the number that the other members need for their Open.
func (g *Membership) Serial() uint64 { return g.serial }

// TagSpace returns one of the group's tag spaces.
func (g *Membership) TagSpace(index int) *TagSpace { return &g.spaces[index] }

// Rank returns this process's rank in the group.
func (g *Membership) Rank() int { return g.rank }

// Size returns the number of members.
func (g *Membership) Size() int { return len(g.members) }

// WorldRank returns a member's rank in the job.
func (g *Membership) WorldRank(rank int) int { return g.members[rank].peer.link.Info().Rank }

// SerialOf returns a member's serial number for the group.
func (g *Membership) SerialOf(rank int) uint64 { return g.members[rank].serial }

// Fate returns nil unless a member is known to have died or closed.
func (g *Membership) Fate(rank int) (fate *link.Fate) {
	g.endpoint.poller.Do(func() { fate = g.members[rank].fate })
	return fate
}

// RankOf returns the rank in the group of a rank of the job, or -1. It too only reads what is fixed.
func (g *Membership) RankOf(worldRank int) int {
	p := g.endpoint.peers[worldRank]
	if worldRank < len(g.members) && g.members[worldRank].peer == p {
		return worldRank
	}
	for rank := range g.members { // by index: the other fields may be changing
		if g.members[rank].peer == p {
			return rank
		}
	}
	return -1
}

// failure returns the error for a call that needs a member, if that is gone.
func (g *Membership) failure(rank int) error {
	if fate := g.members[rank].fate; fate != nil {
		return &link.PeerError{Rank: rank, Err: fate.Cause}
	}
	return nil
}

func (g *Membership) allOthersGone() bool { return g.departed > 0 && g.departed == len(g.members)-1 }

// watchAll connects to every member, which it takes to learn of each death.
func (g *Membership) watchAll() {
	g.watchingAll = true
	for rank := range g.members {
		if rank != g.rank {
			g.bind(rank).link.Expect()
		}
	}
}

// lose fails what waits for a member that has gone. It is called again when the member leaves the job after
// the group, and once it is known whether a departure was a Close or a death. The later fate
// replaces the earlier, unless that was a death, or the member had closed the group in good order.
func (g *Membership) lose(rank int, fate link.Fate) {
	m := &g.members[rank]
	switch before := m.fate; {
	case before == nil:
		if g.departed+1 == len(g.members)-1 {
			g.members[g.rank].peer.link.Drain() // what we have sent to ourselves still counts; that link copies nothing outside
		}
		g.departed++
	case before.Died || before.Cause == errLeftGroup: //nolint:errorlint // as it was stored
		return
	}
	m.fate = &fate
	for i := range g.spaces {
		g.spaces[i].lose(rank, fate.Died)
	}
	g.tellNeighbours()
}

// Close fails the group's calls, and tells the members that need this rank. It never
// waits for them. If died is set, they take it for a death. The error names the sends that it
// had to drop.
func (g *Membership) Close(died bool) (err error) {
	e := g.endpoint
	e.poller.Do(func() {
		if g.closed {
			return
		}
		err = g.failCalls()
		for _, s := range g.subscribers {
			s.peer.link.Post(wire.Leave{Group: s.serial, Rank: s.ourRank, Died: died}.Encode())
		}
		if died {
			e.diedIn[g.serial] = true
		}
		g.subscribers, g.closed = nil, true
		g.forgetIfDone()
	})
	return err
}

// failCalls fails every call of the group with ErrClosed. Its error names the sends that the program
// may have counted on: those to other ranks that were neither cancelled nor committed.
func (g *Membership) failCalls() error {
	dropped := map[int]int{}
	for n := g.spaces[Messages].sends.Front(); n != nil; n = n.Next() {
		if o := n.Item; o.to != g.rank && !o.word.Has(committed) && o.request.ctx.Err() == nil {
			dropped[o.to]++
		}
	}
	for i := range g.spaces {
		g.spaces[i].fail(link.ErrClosed, true)
	}
	var errs []error
	for _, rank := range slices.Sorted(maps.Keys(dropped)) {
		errs = append(errs, &link.PeerError{Rank: rank, Err: fmt.Errorf(
			"%d of our sends had not finished, and Close dropped them; wait for each request first", dropped[rank])})
	}
	return errors.Join(errs...)
}
