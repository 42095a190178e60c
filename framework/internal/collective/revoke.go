package collective

import "github.com/gomca/gomca/framework/internal/wire"

// A lineage is the serial numbers of a communicator and of all that it derives from, by a split or for their
// Starts, but not by Shrink. It outlasts those that are closed, since another member may yet revoke them.
type lineage struct {
	serial uint64
	parent *lineage
}

func (l *lineage) has(serial uint64) bool {
	for l != nil && l.serial != serial {
		l = l.parent
	}
	return l != nil
}

// Revoke breaks the communicator and its descendants, on every member.
func (c *Communicator) Revoke(cause string) { c.members.Tell(c.revocation(cause)) }

func (c *Communicator) revocation(cause string) wire.Notice {
	return wire.Notice{Revoked: true, Rank: c.job.rank, Cause: cause}
}

// inherited returns the part of a revoked communicator's notice that holds for its descendants too.
func inherited(notice wire.Notice) wire.Notice {
	return wire.Notice{Revoked: true, Rank: notice.Rank, Cause: notice.Cause}
}

// deriveFrom gives a new communicator its lineage, and revokes it if its parent has been. The parent may be nil.
// It is called inside the monitor.
func (c *Communicator) deriveFrom(parent *Communicator) {
	c.lineage = &lineage{serial: c.members.Serial()}
	if parent == nil {
		return
	}
	c.lineage.parent = parent.lineage
	if notice := parent.known(); notice.Revoked {
		c.record(inherited(notice))
	}
}

// revokeDescendants revokes the communicators that derive from one, each of which tells its own members. It is
// called inside the monitor.
func (j *Job) revokeDescendants(serial uint64, notice wire.Notice) {
	for _, c := range j.communicators {
		if c.lineage.parent.has(serial) {
			c.record(inherited(notice))
		}
	}
}

// Hear takes a notice for a communicator that this rank has closed, of which only a revocation still matters.
func (m missingGroups) Hear(notice wire.Notice) {
	if notice.Revoked {
		m.job.revokeDescendants(notice.Group, notice)
	}
}
