// Package wire encodes and checks the frames that ranks exchange. Most kinds of
// frame are a struct with an Encode method and a Parse function. Those that carry a
// caller's bytes encode only a header, and those that are one number are a [Signal].
//
// A transport carries a header of two words and a payload. The first word is
//
//	63                32 31           8 7      0
//	+-------------------+--------------+--------+
//	|        tag        |  tag space   |  kind  |
//	+-------------------+--------------+--------+
//
// in frames that concern a message, and a 56-bit number above the kind in the
// others. The second word is the kind's own. The payload is a piece of a message,
// or in a control frame a few little-endian words and then text.
//
// A payload may lie in memory that the peer can still change, so a Parse function
// reads each byte once. It checks what can be checked without knowing the state of
// the connection. The package has no state and no lock.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/transport"
)

// A Kind says what a frame is.
type Kind uint8

// The kinds, in one run for each package that handles them.
const (
	KindHello Kind = iota + 1 // link
	KindBye
	KindAsk
	KindAnswer
	KindCut

	KindEager // p2p
	KindOffer
	KindData
	KindGrant
	KindShare
	KindCopied
	KindDeclined
	KindPulled
	KindConfirm
	KindTaken
	KindRefuse
	KindCancel
	KindCredit
	KindBind
	KindLeave
	KindNotice

	KindAccess // rma
	KindPut
	KindGot
	KindResult
	KindRelease
	KindRevoke
)

// KindOf returns the kind of a frame.
func KindOf(h transport.Header) Kind { return Kind(h.A) }

const (
	// MaxSize is the longest message or window.
	MaxSize = 1<<56 - 1
	// maxText is the most text that any control frame has room for.
	maxText = 400
)

// ErrViolation is the error for a frame that no honest peer sends.
var ErrViolation = errors.New("it broke the protocol")

// Violation returns an [ErrViolation] that describes the frame.
func Violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrViolation, fmt.Sprintf(format, args...))
}

// A Frame is an encoded control frame.
type Frame struct {
	Header transport.Header
	words  [8]uint64
	count  int
	text   string
}

// newFrame returns a frame with a number above its kind, b as the header's second word, and a payload of words.
func newFrame(kind Kind, number, b uint64, words ...uint64) Frame {
	f := Frame{Header: header(kind, number, b)}
	f.count = copy(f.words[:], words)
	return f
}

func header(kind Kind, number, b uint64) transport.Header {
	return transport.Header{A: number<<8 | uint64(kind), B: b}
}

func number(h transport.Header) uint64 { return h.A >> 8 }

func (f *Frame) add(words ...uint64) { f.count += copy(f.words[f.count:], words) }

// addRegion appends four words. The last three are the region's Ref, and the first is
//
//	| size, 56 bits | variant, 4 | mechanism, 3 | preferred, 1 |
func (f *Frame) addRegion(r transport.Region) {
	f.add(uint64(r.Size)<<8|uint64(r.Variant%transport.MaxVariants)<<4|uint64(r.Mechanism&7)<<1|bit(r.Preferred), r.Ref[0], r.Ref[1], r.Ref[2])
}

// withText returns the frame with text after its words, cut to maxText bytes.
func (f Frame) withText(text string) Frame {
	f.text = text[:min(len(text), maxText)]
	return f
}

// AppendPayload appends the frame's payload, at most [transport.MinFrame] bytes.
func (f *Frame) AppendPayload(b []byte) []byte {
	for _, word := range f.words[:f.count] {
		b = binary.LittleEndian.AppendUint64(b, word)
	}
	return append(b, f.text...)
}

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// A reader takes a payload apart. A field that is missing or out of range reads as zero and marks the
// reader as malformed, so a Parse function reads all its fields and then calls check once.
type reader struct {
	rest      []byte
	malformed bool
}

func (r *reader) word() uint64 {
	if len(r.rest) < 8 {
		r.malformed = true
		return 0
	}
	word := binary.LittleEndian.Uint64(r.rest)
	r.rest = r.rest[8:]
	return word
}

// size reads a count of bytes, or any other number that must fit an int.
func (r *reader) size() int {
	word := r.word()
	if word > MaxSize {
		r.malformed = true
		return 0
	}
	return int(word)
}

func (r *reader) region() transport.Region {
	word := r.word()
	return transport.Region{
		Size: int(word >> 8), Variant: uint8(word) >> 4, Mechanism: transport.Mechanism(word >> 1 & 7), Preferred: word&1 != 0,
		Ref: [3]uint64{r.word(), r.word(), r.word()},
	}
}

// text copies the rest of the payload, up to the length that every transport can carry.
func (r *reader) text() string { return string(r.rest[:min(len(r.rest), transport.MinFrame)]) }

// check ends the parsing of a frame, whose fields are valid or not.
func (r *reader) check(name string, valid bool) error {
	if r.malformed || !valid {
		return Violation("a malformed %s", name)
	}
	return nil
}

// Signal returns a frame that consists of its kind and one number:
//
//	Ask       a rank: did it close?
//	Cut       a rank: its host may be beyond a cut in the network
//	Copied    an offer: the sender's half is in place
//	Declined  an offer: the sender cannot copy its half
//	Pulled    an offer: the receiver has what it needs; does the send still stand?
//	Confirm   an offer: it does
//	Taken     an offer: the receiver has what it needs, and has committed it
//	Cancel    an offer, or 0 for the eager message under way: the sender takes it back
//	Credit    the bytes of credit that the receiver returns
//	Release   a lease or an access: its origin has finished with it
func Signal(kind Kind, number uint64) Frame { return Frame{Header: header(kind, 0, number)} }

// Refusal returns the frame by which a receiver fails an offer that it cannot copy. The payload is the cause.
func Refusal(id uint64, cause error) Frame { return Signal(KindRefuse, id).withText(cause.Error()) }

// ParseSignal returns the number of such a frame.
func ParseSignal(h transport.Header) uint64 { return h.B }
