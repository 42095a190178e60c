package p2p

import (
	"math/bits"

	"github.com/gomca/gomca/framework/internal/match"
)

// A message has been announced by its sender, and not yet received. The context's
// lock guards it.
type message struct {
	entry    match.Entry[message]
	peer     *peer
	envelope match.Pattern // its source and tag
	size     int
	order    uint64
	cost     int    // the credit that it still takes
	early    bool   // it has overtaken messages of its context that are yet to come
	path     path   // how it came, once it is whole
	data     []byte // its private buffer, which its inbound fills
	// Inbound is nil once the message is whole in data, and in its turn.
	inbound *inbound
	next    *message // among the spare ones
}

// spareMessages keeps messages and their buffers for reuse, up to a bound.
type spareMessages struct {
	// Those of class c have a buffer of 2^c bytes.
	classes [25]*message
	bytes   int
}

const (
	minClass      = 5
	maxSpareBytes = 2 << 20
)

func class(size int) int { return max(minClass, bits.Len(uint(max(size, 1)-1))) }

// newMessageLocked returns a message whose private buffer has a length, of at most
// wire.MaxEager. The caller sets its size and cost.
func (c *Context) newMessageLocked(from *peer, envelope match.Pattern, private int) *message {
	s, class := &c.spareMessages, class(private)
	m := s.classes[class]
	if m == nil {
		m = &message{data: make([]byte, 0, 1<<class)}
	} else {
		s.classes[class] = m.next
		s.bytes -= cap(m.data) + messageCost
	}
	c.clock++
	m.peer, m.envelope, m.order, m.early, m.data = from, envelope, c.clock, false, m.data[:private]
	return m
}

func (s *spareMessages) put(m *message) {
	if size := cap(m.data); size&(size-1) == 0 && size > 0 && s.bytes+size < maxSpareBytes {
		c := bits.TrailingZeros(uint(size))
		s.bytes += size + messageCost
		m.next, s.classes[c] = s.classes[c], m
	}
}
