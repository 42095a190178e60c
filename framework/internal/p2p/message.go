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

// get returns a message whose private buffer has a length, of at most wire.MaxEager.
func (s *spareMessages) get(length int) *message {
	c := class(length)
	m := s.classes[c]
	if m == nil {
		return &message{data: make([]byte, length, 1<<c)}
	}
	s.classes[c], m.next = m.next, nil
	s.bytes -= cap(m.data) + messageCost
	m.data = m.data[:length]
	return m
}

func (s *spareMessages) put(m *message) {
	size := cap(m.data)
	if c := class(size); size == 1<<c && s.bytes+size+messageCost <= maxSpareBytes {
		s.bytes += size + messageCost
		m.next, s.classes[c] = s.classes[c], m
	}
}
