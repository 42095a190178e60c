package collective

import "github.com/gomca/gomca/framework/internal/wire"

// A group's children are those that were made from it by a split or for its Starts, but not by Shrink.
// A notice that revokes a group is heard by its children too, and each of them announces it to its own
// members. When a group closes, its parent adopts its children. The family is guarded by the monitor.
type family struct {
	parent   *Group
	children map[*Group]bool
}

// Revoke breaks the group and its descendants, on every member.
func (g *Group) Revoke(cause string) { g.members.Tell(g.revocation(cause)) }

func (g *Group) revocation(cause string) wire.Notice {
	return wire.Notice{Revoked: true, Rank: g.job.rank, Cause: cause}
}

// adopt makes a group a child of this one, which may be nil.
func (g *Group) adopt(child *Group) {
	child.parent = g
	if g == nil {
		return
	}
	if g.children == nil {
		g.children = map[*Group]bool{}
	}
	g.children[child] = true
	if notice := g.notice.Load(); notice != nil {
		g.passOn(notice, child)
	}
}

// passOn revokes a child if its parent's notice says so. A Shrink ends only the parent's Starts.
func (g *Group) passOn(notice *wire.Notice, child *Group) {
	switch {
	case notice.Revoked:
		child.Hear(wire.Notice{Revoked: true, Rank: notice.Rank, Cause: notice.Cause})
	case notice.Shrinking && child.runsStartsOf == g:
		child.Hear(g.revocation("a rank has called Shrink"))
	}
}

// leaveFamily is called when the group closes.
func (g *Group) leaveFamily() {
	if g.parent != nil {
		delete(g.parent.children, g)
	}
	for child := range g.children {
		g.parent.adopt(child)
	}
	g.family = family{}
}
