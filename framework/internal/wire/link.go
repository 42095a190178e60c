package wire

import (
	"fmt"

	"github.com/gomca/gomca/framework/transport"
)

const (
	// Version numbers this protocol.
	Version = 3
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

// A Bye says that its sender has called Close. It may come more than once.
type Bye struct {
	// Closed has a bit for each rank that the sender knows to have closed.
	Closed string
	// Final says that no Bye follows, though the connection may stay open.
	Final bool
}

// Encode returns the frame.
func (f Bye) Encode() Frame { return Frame{Header: header(KindBye, bit(f.Final), 0), text: f.Closed} }

// ParseBye accepts any frame.
func ParseBye(h transport.Header, payload []byte) Bye {
	return Bye{Closed: (&reader{rest: payload}).text(), Final: number(h) != 0}
}

// An Answer follows an Ask.
type Answer struct {
	Rank uint64
	// Neither is set if the sender does not know.
	Closed, Died bool
}

// Encode returns the frame.
func (f Answer) Encode() Frame { return newFrame(KindAnswer, bit(f.Closed)|bit(f.Died)<<1, f.Rank) }

// ParseAnswer accepts any header.
func ParseAnswer(h transport.Header) Answer {
	return Answer{Rank: h.B, Closed: number(h)&1 != 0, Died: number(h)&2 != 0}
}
