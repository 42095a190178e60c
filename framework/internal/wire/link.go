package wire

import (
	"fmt"

	"github.com/gomca/gomca/framework/transport"
)

const (
	// Version numbers this protocol.
	Version = 7
	magic   = 0x61636d6f67 // "gomca"
)

// The bounds of a rank's credit window.
const (
	MinCredit = 4 << 10
	MaxCredit = 1 << 30
)

// A Hello is the first frame in each direction.
type Hello struct {
	Rank   int
	Credit int // bytes of the peer's messages that may wait at this rank
}

// Encode returns the frame.
func (f Hello) Encode() Frame {
	return newFrame(KindHello, uint64(f.Rank), magic<<16|Version, uint64(f.Credit))
}

// ParseHello checks the hello of a job with so many ranks.
func ParseHello(h transport.Header, payload []byte, ranks int) (Hello, error) {
	r := reader{rest: payload}
	f := Hello{Rank: int(number(h)), Credit: r.size()}
	if version := uint16(h.B); h.B>>16 == magic && version != Version {
		return f, fmt.Errorf("it speaks version %d of the protocol and we speak %d: build all ranks with one gomca", version, Version)
	}
	return f, r.check("hello", KindOf(h) == KindHello && h.B>>16 == magic && f.Rank < ranks &&
		MinCredit <= f.Credit && f.Credit <= MaxCredit)
}

// A Bye says that its sender is leaving the job. It may come more than once.
type Bye struct {
	// Cause is set in the first Bye of a rank that aborts, and then Closed is empty.
	Cause string
	// Closed is a big-endian number, with bit r set for each rank r that the sender knows to have closed.
	Closed string
	// Final says that no Bye follows, though the connection may stay open.
	Final bool
}

// Encode returns the frame.
func (f Bye) Encode() Frame {
	frame := Frame{Header: header(KindBye, bit(f.Final), bit(f.Cause != "")), text: f.Closed}
	if f.Cause != "" {
		return frame.withText(f.Cause)
	}
	return frame
}

// ParseBye accepts any frame.
func ParseBye(h transport.Header, payload []byte) Bye {
	text, final := (&reader{rest: payload}).text(), number(h) != 0
	if h.B != 0 {
		return Bye{Cause: text, Final: final}
	}
	return Bye{Closed: text, Final: final}
}

// A RankState is what one rank knows of another.
type RankState uint8

// The states.
const (
	RankUnknown RankState = iota
	RankConnected
	RankClosed
	RankDied
)

// An Answer follows an Ask.
type Answer struct {
	Rank  uint64
	State RankState
	Cause string // if the rank aborted
}

// Encode returns the frame.
func (f Answer) Encode() Frame {
	return newFrame(KindAnswer, uint64(f.State), f.Rank).withText(f.Cause)
}

// ParseAnswer accepts any frame.
func ParseAnswer(h transport.Header, payload []byte) Answer {
	return Answer{Rank: h.B, State: RankState(number(h) & 3), Cause: (&reader{rest: payload}).text()}
}
