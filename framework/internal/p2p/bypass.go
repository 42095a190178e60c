package p2p

import (
	"context"

	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/wire"
)

// A request and its place in the tables cost as much as all the rest of a short message.
// So a blocking receive or probe first tries to do without. It takes a short message that
// is waiting. If there is none, it polls the active links for a moment by itself, and takes
// the next frame if that is a whole message for it. Anything else it leaves in the link,
// to be handled as usual once the receive has been posted.
//
// No message or older receive may stand in the way, at the start or when the frame comes.
// A context's version shows that without its lock. It has these flags below a counter.
const (
	changed  = 1 << iota // a message has been kept, or the like, since the counter last advanced
	occupied             // the tables may not be empty
	versionStep
)

func (c *Context) markLocked(flag uint32) {
	if version := c.version.Load(); version&flag == 0 {
		c.version.Store(version | flag)
	}
}

// takeNext reports whether it has received a message in that way, or with peek found one.
func (c *Context) takeNext(ctx context.Context, source, tag int, buf []byte, peek bool) (Status, bool) {
	if !c.validSource(source, tag) || ctx.Err() != nil {
		return noStatus, false
	}
	e, version := c.endpoint, c.version.Load()
	if version&(changed|occupied) != 0 {
		status, taken, unopposed := c.takeWaiting(match.NewPattern(source, tag), buf, peek, &version)
		if !unopposed {
			return status, taken
		}
	}
	if source != Any {
		m := &c.members[source]
		if !m.usable.Load() {
			return noStatus, false
		}
		m.peer.link.Activate()
	}
	l, h, payload := e.mesh.NextBriefly(&progress.Never)
	if l == nil {
		return noStatus, false
	}
	p := e.peers[l.Rank()]
	ours := p.isWhole(h, payload) && p.recent.context == c && c.version.Load() == version
	status := Status{Source: p.recent.source, Tag: wire.EagerTag(h), Size: len(payload)}
	ours = ours && (status.Source == source || source == Any) && (status.Tag == tag || tag == Any)
	if !ours || peek || len(payload) > len(buf) {
		l.PutBack(h, payload)
		l.Unlock()
		return status, ours && peek
	}
	if p.consumed(len(payload), wire.EagerCredit(h)) {
		p.settle(wire.EagerCredit(h))
	}
	l.CopyOut(buf, payload)
	l.Unlock()
	return status, true
}

// takeWaiting is the part of takeNext for tables that may not be empty. Unopposed says that
// the next matching message would go to a receive posted now, as of the version that it sets.
func (c *Context) takeWaiting(pattern match.Pattern, buf []byte, peek bool, version *uint32) (status Status, taken, unopposed bool) {
	c.mu.Lock()
	if c.failure.Load() != nil || !c.early.Empty() {
		c.mu.Unlock()
		return noStatus, false, false
	}
	m := c.unexpected.First()
	first := m != nil && pattern.Matches(m.envelope)
	if !first && !c.unexpected.Empty() {
		m = c.unexpected.Match(pattern)
	}
	if m != nil {
		status = Status{Source: m.envelope.Source(), Tag: m.envelope.Tag(), Size: m.size}
		taken = !peek && m.inbound == nil && m.size <= min(len(buf), maxLockedCopy)
		if taken {
			if first {
				c.unexpected.RemoveFirst()
			} else {
				c.unexpected.Remove(&m.entry)
			}
			copy(buf, m.data)
			m.peer.repay(m.cost)
			m.peer.notePath(m.path)
			c.spareMessages.put(m)
		}
		c.mu.Unlock()
		return status, taken || peek, false
	}
	old := c.version.Load()
	*version = old &^ (changed | occupied)
	if old&changed != 0 {
		*version += versionStep
	}
	if !c.posted.Empty() || !c.unexpected.Empty() {
		*version |= occupied
	}
	if *version != old {
		c.version.Store(*version)
	}
	unopposed = c.posted.Empty() || pattern.Source() != Any && pattern.Tag() != Any && c.posted.Match(pattern) == nil
	c.mu.Unlock()
	return noStatus, false, unopposed
}
