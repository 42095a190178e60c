package wire

import "github.com/gomca/gomca/framework/transport"

// MaxEager is the longest message that may be sent before its receive is known.
const MaxEager = 16 << 20

// An Envelope is what a message is matched by, besides its source.
type Envelope struct {
	TagSpace uint32 // as the sender numbers them, below 2^24
	Tag      int32
}

func (e Envelope) pack() uint64 { return uint64(uint32(e.Tag))<<24 | uint64(e.TagSpace) }

func unpack(number uint64) Envelope {
	return Envelope{TagSpace: uint32(number & (1<<24 - 1)), Tag: int32(number >> 24)}
}

// An Eager frame carries a message, or its first piece.
type Eager struct {
	Envelope
	Size   int
	Credit int // returned to the receiver of this frame
}

// EagerHeader returns the header of an [Eager] frame.
func EagerHeader(e Envelope, size, credit int) transport.Header {
	return header(KindEager, e.pack(), uint64(credit)<<32|uint64(size))
}

// ParseEager reports false if the frame, with a piece of that length, is malformed.
func ParseEager(h transport.Header, piece int) (Eager, bool) {
	f := Eager{unpack(number(h)), int(uint32(h.B)), int(h.B >> 32)}
	return f, f.Tag >= 0 && piece <= f.Size && f.Size <= MaxEager
}

// Data returns the header of the next piece of an offer, or with 0 of the eager message under way.
// Credit is 0, except in the first piece of an offer that is sent without a Grant.
func Data(id uint64, credit int) transport.Header { return header(KindData, uint64(credit), id) }

// ParseData accepts any header.
func ParseData(h transport.Header) (id uint64, credit int) { return h.B, int(number(h)) }

// An Offer announces a message whose bytes stay at the sender for now.
type Offer struct {
	Envelope
	ID   uint64 // never 0
	Size int
	Kind OfferKind

	Region transport.Region // for a direct copy; of size 0 if there is none
	Word   int              // the number of its state word, or 0
}

// An OfferKind says why a message is offered.
type OfferKind uint8

// The kinds of offer.
const (
	Long        OfferKind = iota // it moves when the receiver asks for it
	Short                        // it lacks only credit, and will be sent unasked once the sender has that
	Synchronous                  // its send must not succeed before a receive has taken it
)

// An offer's first word has its kind, a flag for a region, and the number of the state word.
const (
	offerKindMask  = 3
	offerRegion    = 4
	offerWordShift = 3
)

// Encode returns the frame, which fits one cache line of a ring. The first word is followed by the region,
// which has the size in it, or else by the size alone.
func (f Offer) Encode() Frame {
	direct := f.Region.Size != 0
	flags := uint64(f.Kind) | bit(direct)*offerRegion
	frame := newFrame(KindOffer, f.pack(), f.ID, uint64(f.Word)<<offerWordShift|flags)
	if direct {
		frame.addRegion(f.Region)
	} else {
		frame.add(uint64(f.Size))
	}
	return frame
}

// ParseOffer checks the frame. A [Short] offer will be sent like an eager message, so it must be no longer
// than one, and has neither a region nor a state word.
func ParseOffer(h transport.Header, payload []byte) (Offer, error) {
	r := reader{rest: payload}
	flags := r.word()
	f := Offer{Envelope: unpack(number(h)), ID: h.B, Kind: OfferKind(flags & offerKindMask), Word: int(flags >> offerWordShift)}
	if flags&offerRegion != 0 {
		f.Region = r.region()
		f.Size = f.Region.Size
	} else {
		f.Size = r.size()
	}
	return f, r.check("offer", f.Tag >= 0 && f.ID != 0 && f.Kind <= Synchronous &&
		(f.Kind != Short || f.Size <= MaxEager && flags == uint64(Short)))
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
