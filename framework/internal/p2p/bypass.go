package p2p

import (
	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/wire"
)

// A request and its place in the tables cost several times what the rest of a short
// message does. So a blocking receive first polls the active links for a moment by itself.
// If the next frame is a whole message for it, it copies that out and is done. Anything
// else it leaves in the link, to be handled as usual once the receive has been posted.

// receiveNext reports whether it has received a message in that way.
func (c *Context) receiveNext(source, tag int, buf []byte) (Status, bool) {
	e, pattern := c.endpoint, match.NewPattern(source, tag)
	if source != Any {
		m := &c.members[source]
		if !m.usable.Load() {
			return noStatus, false
		}
		m.peer.link.Activate()
	}
	// No message or older receive may stand in the way, now or when the frame comes.
	c.mu.Lock()
	changes := c.changes.Load()
	unopposed := c.posted.Empty() && c.unexpected.Empty() && c.early.Empty() || c.unopposedLocked(pattern)
	c.mu.Unlock()
	if !unopposed || c.failure.Load() != nil || e.blockedPeers.Load() > 0 {
		return noStatus, false
	}
	for round := range e.poller.Brief() {
		for i := range e.poller.ActiveCount() {
			p := &e.peers[e.poller.Active(i).Number()]
			l := p.link
			if !l.TryLock() {
				continue
			}
			conn := l.Bypass()
			if conn == nil || p.filling != nil || c.changes.Load() != changes {
				l.Unlock()
				return noStatus, false
			}
			h, payload, ok, err := conn.Poll()
			if !ok && err == nil {
				l.Unlock()
				continue
			}
			f, valid := wire.ParseEager(h, payload)
			to, envelope := p.resolve(f.Envelope)
			if !ok || wire.KindOf(h) != wire.KindEager || !valid || f.Size != len(payload) || f.Size > len(buf) ||
				to != c || !pattern.Matches(envelope) || p.eager != nil {
				l.PutBack(h, payload, err)
				l.Unlock()
				return noStatus, false
			}
			l.CopyOut(buf, payload)
			conn.Release()
			p.consumed(f)
			l.NoteWork()
			l.Unlock()
			if round > 0 {
				e.poller.Earn()
			}
			return Status{Source: envelope.Source(), Tag: envelope.Tag(), Size: f.Size}, true
		}
	}
	return noStatus, false
}

// unopposedLocked reports whether the next message that matches a pattern would go to a
// receive that was posted now.
func (c *Context) unopposedLocked(pattern match.Pattern) bool {
	if !c.early.Empty() || c.unexpected.Match(pattern) != nil {
		return false
	}
	return c.posted.Empty() || pattern.Source() != Any && pattern.Tag() != Any && c.posted.Match(pattern) == nil
}
