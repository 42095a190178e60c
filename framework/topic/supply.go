package topic

import "slices"

// shareLocked passes a segment to the members before anything names it, so that they can read every
// message even if we die next.
func (p *Publisher) shareLocked(s *segment) {
	if !s.shared {
		s.shared = true
		for _, m := range p.members {
			p.supplyLocked(m)
		}
	}
}

// supplyLocked passes a member the segments that it lacks, and tells it if any have been closed. It never
// blocks: what cannot be sent now is sent when the member next posts, or by trim.
//
// A member's mapping keeps a segment's memory even after we have closed it, and so does a descriptor in
// its socket. That is bounded for a member without a depth, since a segment stays open until the member has
// read its messages. One with a depth may be stopped while any number of segments come and go. So it has a
// window, of the arena's limit, for all that it has been passed and has not unmapped.
func (p *Publisher) supplyLocked(m *member) {
	if m.detached {
		return
	}
	for _, s := range p.arena.open {
		if !s.shared || m.has[s.id.slot()] == s.id {
			continue
		}
		sent := m.sent + uint64(s.file.Size())
		if sent-min(m.control.unmapped.Load(), m.sent) > m.window {
			continue
		}
		if err := m.bell.Post(s.file); err != nil {
			p.scheduleTrimLocked()
			return
		}
		m.has[s.id.slot()], m.sent = s.id, sent
	}
	if m.mustUnmap && !m.awaitingReply {
		err := m.bell.Post(nil)
		m.mustUnmap, m.awaitingReply = err != nil, err == nil
	}
}

func (p *Publisher) announceClosedLocked() {
	for _, m := range p.members {
		m.mustUnmap = true
		p.supplyLocked(m)
	}
}

// pinnedLocked reports whether a member has the segment and seems to be stopped. Closing it would then free
// nothing, and the member would come to keep its replacement too.
func (p *Publisher) pinnedLocked(s *segment) bool {
	return slices.ContainsFunc(p.members, func(m *member) bool {
		return m.awaitingReply && !m.detached && m.has[s.id.slot()] == s.id
	})
}
