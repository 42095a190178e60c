package p2p

import (
	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// A message has been announced by its sender, and not yet received. A peer may announce any number,
// so the fields are packed to keep one within 192 bytes.
type message struct {
	entry       match.Entry[message] // its pattern is the message's source and tag
	space       *TagSpace
	peer        *peer
	size        int
	data        *buffer  // nil unless its bytes go to memory of our own
	inbound     *inbound // nil unless its bytes are on their way
	id          uint64   // of its offer, until it is whole; 0 if it is eager
	path        path     // how it came, once it is whole
	holdsCredit bool     // it counts against the receive window

	// The rest is from its offer.
	kind      wire.OfferKind
	mechanism transport.Mechanism // 0 if it has no region
	variant   uint8
	preferred bool
	word      uint16
	ref       [3]uint64
}

// whole reports whether all of the message is in data, for good.
func (m *message) whole() bool { return m.id == 0 && m.inbound == nil }

func (m *message) setOffer(f *wire.Offer) {
	m.id, m.kind, m.word = f.ID, f.Kind, uint16(f.Word)
	m.mechanism, m.variant, m.preferred, m.ref = f.Region.Mechanism, f.Region.Variant, f.Region.Preferred, f.Region.Ref
}

// region returns the sender's buffer, if it has offered that.
func (m *message) region() transport.Region {
	return transport.Region{Size: m.size, Mechanism: m.mechanism, Variant: m.variant, Preferred: m.preferred, Ref: m.ref}
}

// newMessage adds a message to the tag space's table. The caller must go on to announce it.
func (ts *TagSpace) newMessage(from *peer, envelope match.Pattern, size int) *message {
	m := ts.endpoint.messages.get()
	m.space, m.peer, m.size = ts, from, size
	ts.messages.Add(&m.entry, m, envelope)
	return m
}

// free ends a message that has no inbound. It returns the buffer, which may be nil.
func (m *message) free() *buffer {
	ts, p, data := m.space, m.peer, m.data
	if m.entry.Filed() {
		ts.messages.Remove(&m.entry)
	}
	if m.id != 0 {
		p.offers.remove(m.id)
	}
	if p.ahead == m {
		p.ahead = nil
	}
	if m.holdsCredit {
		p.freeCredit(cost(m.size))
	}
	m.space, m.data, m.id, m.holdsCredit = nil, nil, 0, false
	m.kind, m.mechanism = wire.Long, 0
	ts.endpoint.messages.put(m)
	return data
}

// A byID finds the transfers of one direction of a link by the ids of their offers. Unlike a bare
// map, it gives its memory back after a peak.
type byID[T any] struct {
	items map[uint64]*T
	peak  int
}

func (b *byID[T]) add(id uint64, item *T) {
	if b.items == nil {
		b.items = map[uint64]*T{}
	}
	b.items[id] = item
	b.peak = max(b.peak, len(b.items))
}

func (b *byID[T]) remove(id uint64) {
	delete(b.items, id)
	if len(b.items) == 0 && b.peak > maxSpares {
		*b = byID[T]{}
	}
}
