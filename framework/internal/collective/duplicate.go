package collective

import (
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/wire"
)

// A group's Starts share a duplicate of it, which the members make without a word to each other. Each
// member's serial number for it is that for the group plus [wire.DuplicateOffset], so all know them. A rank
// makes its own at its first Start, or sooner if a peer binds it. Until that Start, it only keeps the
// messages that arrive and passes notices on. All functions in this file are called inside the monitor.

// needDuplicate returns the duplicate, unless the group is closed.
func (g *Group) needDuplicate() (*Group, error) {
	if err := g.members.Context(p2p.Agreements).Err(); err != nil {
		return nil, err
	}
	if g.duplicate != nil {
		return g.duplicate, nil
	}
	duplicate, err := g.job.addGroup(g, g.members.Serial()+wire.DuplicateOffset)
	if err != nil {
		g.Hear(g.revocation(err.Error())) // there is no other way to tell the ranks that wait for this one
		return nil, err
	}
	g.duplicate = duplicate
	if g.known().Shrinking {
		g.revokeDuplicateForShrink()
	}
	g.openDuplicate()
	return duplicate, nil
}

// openDuplicate gives the duplicate its members, once it exists and the group has its own.
func (g *Group) openDuplicate() {
	d := g.duplicate
	if d == nil || d.members.Size() == g.members.Size() {
		return
	}
	members := make([]p2p.Member, g.members.Size())
	for rank := range members {
		members[rank] = p2p.Member{WorldRank: g.members.WorldRank(rank), Serial: g.members.SerialOf(rank) + wire.DuplicateOffset}
	}
	d.members.Open(g.members.Rank(), members)
	d.openDuplicate()
}

// revokeDuplicateForShrink ends the group's Starts, if it has any.
func (g *Group) revokeDuplicateForShrink() {
	if g.duplicate != nil {
		g.duplicate.Hear(g.revocation("a rank has called Shrink"))
	}
}

// Need makes the duplicate that has a serial number, unless its group is closed. Where Starts are nested,
// that group is itself a duplicate, and may have to be made first.
func (m missingGroups) Need(serial uint64) {
	g := m.job.groups[serial%wire.DuplicateOffset]
	for g != nil && g.members.Serial() != serial {
		g, _ = g.needDuplicate() // without it, the peer is told that this rank has left
	}
}
