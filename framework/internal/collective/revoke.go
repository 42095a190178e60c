package collective

import "github.com/gomca/gomca/framework/internal/wire"

// A lineage is the serial numbers of a communicator and of all that it derives from, by a split or for their
// Starts, but not by Shrink. It outlasts those that are closed, since another member may yet revoke them.
// They are kept as runs, newest first, so a chain in which each replaces its parent takes no more as it grows.
type lineage struct {
	first, last uint64
	older       *lineage
}

// with returns the lineage of a child.
func (l *lineage) with(serial uint64) *lineage {
	if l.last+1 == serial {
		return &lineage{l.first, serial, l.older}
	}
	return &lineage{serial, serial, l}
}

// has looks no further back than the communicator's own number, since ancestors have lower ones.
func (l *lineage) has(serial uint64) bool {
	for ; l != nil && l.last%wire.DuplicateOffset >= serial%wire.DuplicateOffset; l = l.older {
		if l.first <= serial && serial <= l.last {
			return true
		}
	}
	return false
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
	serial := c.members.Serial()
	if parent == nil {
		c.lineage = &lineage{first: serial, last: serial}
		return
	}
	c.lineage = parent.lineage.with(serial)
	if notice := parent.known(); notice.Revoked {
		c.record(inherited(notice))
	}
}

// revokeDescendants revokes the communicators that derive from one, each of which tells its own members. That
// one is already revoked or closed. It is called inside the monitor.
func (j *Job) revokeDescendants(serial uint64, notice wire.Notice) {
	for _, c := range j.communicators {
		if c.lineage.has(serial) {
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
