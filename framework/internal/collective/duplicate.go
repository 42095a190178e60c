package collective

import (
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/wire"
)

// A communicator's Starts share a duplicate of it, which the members make without a word to each other. Each
// member's serial number for it is that for the communicator plus [wire.DuplicateOffset], so all know them. A rank
// makes its own at its first Start, or sooner if a peer binds it. Until that Start, it only keeps the
// messages that arrive and passes notices on. All functions in this file are called inside the monitor.

// needDuplicate returns the duplicate, unless the communicator is closed.
func (c *Communicator) needDuplicate() (*Communicator, error) {
	if err := c.members.TagSpace(p2p.Agreements).Err(); err != nil {
		return nil, err
	}
	if c.duplicate != nil {
		return c.duplicate, nil
	}
	duplicate, err := c.job.addCommunicator(c, c.members.Serial()+wire.DuplicateOffset)
	if err != nil {
		c.Hear(c.revocation(err.Error())) // there is no other way to tell the ranks that wait for this one
		return nil, err
	}
	c.duplicate = duplicate
	if c.known().Shrinking {
		c.revokeDuplicateForShrink()
	}
	c.openDuplicate()
	return duplicate, nil
}

// openDuplicate gives the duplicate its members, once it exists and the communicator has its own.
func (c *Communicator) openDuplicate() {
	d := c.duplicate
	if d == nil || d.members.Size() == c.members.Size() {
		return
	}
	members := make([]p2p.Member, c.members.Size())
	for rank := range members {
		members[rank] = p2p.Member{WorldRank: c.members.WorldRank(rank), Serial: c.members.SerialOf(rank) + wire.DuplicateOffset}
	}
	d.members.Open(c.members.Rank(), members)
	d.openDuplicate()
}

// revokeDuplicateForShrink ends the communicator's Starts, if it has any.
func (c *Communicator) revokeDuplicateForShrink() {
	if c.duplicate != nil {
		c.duplicate.Hear(c.revocation("a rank has called Shrink"))
	}
}

// Need makes the duplicate that has a serial number, unless its communicator is closed. Where Starts are nested,
// that communicator is itself a duplicate, and may have to be made first.
func (m missingGroups) Need(serial uint64) {
	c := m.job.communicators[serial%wire.DuplicateOffset]
	for c != nil && c.members.Serial() != serial {
		c, _ = c.needDuplicate() // without it, the peer is told that this rank has left
	}
}
