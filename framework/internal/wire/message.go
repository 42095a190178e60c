package wire

import "github.com/gomca/gomca/framework/transport"

// MaxEager is the longest message that may be sent before its receive is known.
const MaxEager = 16 << 20

// An Envelope is what a message is matched by, besides its source.
type Envelope struct {
	Context uint32 // as the sender numbers them, below 2^24
	Tag     int32  // -1 stands for any, where the frame allows that
}

func (e Envelope) pack() uint64 { return uint64(uint32(e.Tag))<<24 | uint64(e.Context) }

func unpack(number uint64) Envelope {
	return Envelope{Context: uint32(number & (1<<24 - 1)), Tag: int32(number >> 24)}
}

// An Eager frame carries a message, or its first piece.
type Eager struct {
	Envelope
	Size   int
	Credit int // returned to the receiver of this frame
}

// EagerHeader returns the header of an [Eager] frame.
func EagerHeader(context uint32, tag, size, credit int) transport.Header {
	return header(KindEager, Envelope{context, int32(tag)}.pack(), uint64(credit)<<32|uint64(size))
}

// ParseEager reports false if the frame is malformed.
func ParseEager(h transport.Header, piece []byte) (Eager, bool) {
	f := Eager{unpack(number(h)), int(uint32(h.B)), EagerCredit(h)}
	return f, f.Tag >= 0 && len(piece) <= f.Size && f.Size <= MaxEager
}

// These read one field of an [Eager] frame, for the paths on which ParseEager costs too much.

// Channel returns a number that is equal in two frames if their kind and context are. It is never 0.
func Channel(h transport.Header) uint64 { return h.A<<32 | 1 }

// EagerTag returns the tag.
func EagerTag(h transport.Header) int { return int(int64(h.A) >> 32) }

// EagerCredit returns the credit.
func EagerCredit(h transport.Header) int { return int(h.B >> 32) }

// IsWhole reports whether the frame is well formed and has all of its message.
func IsWhole(h transport.Header, piece []byte) bool {
	return int64(h.A) >= 0 && int(uint32(h.B)) == len(piece)
}

// An Early frame carries a whole message that overtakes others of its context.
type Early struct {
	Envelope
	Place uint64 // in the sender's order; never 0
}

// Header returns the header to send with the message.
func (f Early) Header() transport.Header { return header(KindEarly, f.pack(), f.Place) }

// ParseEarly checks the frame.
func ParseEarly(h transport.Header, message []byte) (Early, error) {
	f := Early{unpack(number(h)), h.B}
	return f, new(reader).check("early message", f.Tag >= 0 && f.Place != 0 && len(message) <= MaxEager)
}

// Data returns the header of the next piece of an offer, or with 0 of the eager
// message under way.
func Data(id uint64) transport.Header { return header(KindData, 0, id) }

// An Offer announces a message whose bytes stay at the sender until it has a receive.
type Offer struct {
	Envelope
	ID    uint64 // never 0
	Size  int
	Place uint64 // as in Early; 0 if the message overtakes none

	// The rest is for a direct copy.
	Region  transport.Region // of size 0 if there is none
	Word    int              // the number of its state word, or 0
	Waiting bool             // the sender is in a blocking call for this message
}

// The flags in an offer's first word, below the number of the state word.
const (
	offerWaiting = 1 << iota
	offerRegion
	offerEarly
	offerWordShift = iota
)

// Encode returns the frame, which fits one cache line of a ring unless it is early.
func (f Offer) Encode() Frame {
	direct, early := f.Region.Size != 0, f.Place != 0
	flags := bit(f.Waiting)*offerWaiting | bit(direct)*offerRegion | bit(early)*offerEarly
	frame := newFrame(KindOffer, f.pack(), f.ID, uint64(f.Word)<<offerWordShift|flags)
	if direct {
		frame.addRegion(f.Region)
	} else {
		frame.add(uint64(f.Size))
	}
	if early {
		frame.add(f.Place)
	}
	return frame
}

// ParseOffer checks the frame.
func ParseOffer(h transport.Header, payload []byte) (Offer, error) {
	r := reader{rest: payload}
	flags := r.word()
	f := Offer{Envelope: unpack(number(h)), ID: h.B, Word: int(flags >> offerWordShift), Waiting: flags&offerWaiting != 0}
	if flags&offerRegion != 0 {
		f.Region = r.region()
		f.Size = f.Region.Size
	} else {
		f.Size = r.size()
	}
	if flags&offerEarly != 0 {
		f.Place = r.word()
	}
	return f, r.check("offer", f.Tag >= 0 && f.ID != 0)
}

// A Grant asks the sender to stream a range of an offered message.
type Grant struct {
	ID       uint64
	From, To int
	// Contested says that the receiver may yet copy the message itself, so the
	// sender must claim it in the state word first.
	Contested bool
}

// Encode returns the frame.
func (f Grant) Encode() Frame {
	return newFrame(KindGrant, bit(f.Contested), f.ID, uint64(f.From), uint64(f.To))
}

// ParseGrant checks the frame.
func ParseGrant(h transport.Header, payload []byte) (Grant, error) {
	r := reader{rest: payload}
	f := Grant{ID: h.B, From: r.size(), To: r.size(), Contested: number(h) != 0}
	return f, r.check("grant", f.From <= f.To)
}

// A Share invites the sender to copy the end of an offered message into the
// receive's buffer, while the receiver copies the start.
type Share struct {
	ID     uint64
	From   int
	Region transport.Region
}

// Encode returns the frame.
func (f Share) Encode() Frame {
	frame := newFrame(KindShare, uint64(f.From), f.ID)
	frame.addRegion(f.Region)
	return frame
}

// ParseShare checks the frame.
func ParseShare(h transport.Header, payload []byte) (Share, error) {
	r := reader{rest: payload}
	f := Share{ID: h.B, From: int(number(h)), Region: r.region()}
	return f, r.check("invitation to copy", f.From < f.Region.Size)
}

// A Refuse says that the receiver failed to copy an offered message, and why.
type Refuse struct {
	ID    uint64
	Cause string
}

// Encode returns the frame.
func (f Refuse) Encode() Frame { return newFrame(KindRefuse, 0, f.ID).withText(f.Cause) }

// ParseRefuse accepts any frame.
func ParseRefuse(h transport.Header, payload []byte) Refuse {
	return Refuse{ID: h.B, Cause: (&reader{rest: payload}).text()}
}
