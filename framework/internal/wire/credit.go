package wire

import (
	"encoding/binary"

	"github.com/gomca/gomca/framework/transport"
)

// MaxHeld is the most envelopes in one [Held].
const MaxHeld = transport.MinFrame / 8

// Held lists messages that wait at the sender for credit. An empty list says that
// none waits any more.
type Held []Envelope

// Encode returns the frame.
func (f Held) Encode() Frame {
	text := make([]byte, 0, 8*MaxHeld)
	for _, e := range f {
		text = binary.LittleEndian.AppendUint64(text, e.pack())
	}
	return Frame{Header: header(KindHeld, 0, 0), text: string(text)}
}

// ParseHeld appends the frame's envelopes to f.
func ParseHeld(f Held, payload []byte) (Held, error) {
	r, valid := reader{rest: payload}, len(payload) <= 8*MaxHeld
	for valid && len(r.rest) > 0 && !r.malformed {
		e := unpack(r.word())
		f, valid = append(f, e), e.Tag >= -1
	}
	return f, r.check("list of held messages", valid)
}

// A Want asks for the first held message with a tag, or with any, credit or not.
type Want struct {
	Group    uint64 // the serial number that the receiver of this frame gave it
	Envelope        // Context counts within the group
}

// Encode returns the frame.
func (f Want) Encode() Frame { return newFrame(KindWant, f.pack(), f.Group) }

// ParseWant checks the frame.
func ParseWant(h transport.Header) (Want, error) {
	f := Want{h.B, unpack(number(h))}
	return f, new(reader).check("request for a held message", f.Tag >= -1 && f.Context < GroupContexts)
}

// A Turn says that every message of a context before a place has now been sent.
type Turn struct {
	Context uint32
	Place   uint64
}

// Encode returns the frame.
func (f Turn) Encode() Frame { return newFrame(KindTurn, uint64(f.Context), f.Place) }

// ParseTurn accepts any header.
func ParseTurn(h transport.Header) Turn { return Turn{unpack(number(h)).Context, h.B} }
