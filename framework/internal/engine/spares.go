package engine

import "math/bits"

// spares keeps what the steady state would otherwise allocate, within bounds.
type spares struct {
	requests []*request
	// messages[c] have room for 1<<c bytes.
	messages     [25][]*message
	messageBytes int
}

const (
	maxSpareRequests = 1024
	maxSpareBytes    = 4 << 20
	minClass         = 5
)

func newRequest() *request {
	r := &request{}
	r.link.item, r.heldLink.item, r.tagLink.item, r.sleepLink.item = r, r, r, r
	return r
}

func (s *spares) request() *request {
	n := len(s.requests) - 1
	if n < 0 {
		return newRequest()
	}
	r := s.requests[n]
	s.requests = s.requests[:n]
	return r
}

func (s *spares) recycleRequest(r *request) {
	r.err = nil
	if len(s.requests) < maxSpareRequests {
		s.requests = append(s.requests, r)
	}
}

func class(size int) int { return max(minClass, bits.Len(uint(max(size, 1)-1))) }

// message returns one whose data is empty, with room for size bytes.
func (s *spares) message(size int) *message {
	c := class(size)
	n := len(s.messages[c]) - 1
	if n < 0 {
		m := &message{data: make([]byte, 0, 1<<c)}
		m.link.item, m.peerLink.item = m, m
		return m
	}
	m := s.messages[c][n]
	s.messages[c][n], s.messages[c] = nil, s.messages[c][:n]
	s.messageBytes -= cap(m.data) + messageCost
	return m
}

func (s *spares) recycleMessage(m *message) {
	if size := cap(m.data) + messageCost; s.messageBytes+size <= maxSpareBytes {
		s.messageBytes += size
		m.data, m.offer = m.data[:0], offer{}
		c := class(cap(m.data))
		s.messages[c] = append(s.messages[c], m)
	}
}
