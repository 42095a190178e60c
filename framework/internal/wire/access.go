package wire

import "github.com/gomca/gomca/framework/transport"

// An Op is what an [Access] asks of a window's owner.
type Op uint8

// The operations.
const (
	OpLease  Op = iota // let us copy to and from it directly, until it closes
	OpView             // let us map it, for as long as we like
	OpPutEnd           // did the Put frames for this range find it open?
	OpGet              // send the range in Got frames
	OpAdd              // add New to the word at Offset
	OpSwap             // replace that word by New if it is Old
)

// An Access is a request to a window's owner, who ends it with a [Result].
type Access struct {
	ID             uint64 // never 0
	Op             Op
	Window         uint64
	Offset, Length int
	Old, New       int64
}

// Encode returns the frame.
func (f Access) Encode() Frame {
	return newFrame(KindAccess, f.Window, f.ID,
		uint64(f.Offset)<<8|uint64(f.Op), uint64(f.Length), uint64(f.Old), uint64(f.New))
}

// ParseAccess checks the frame.
func ParseAccess(h transport.Header, payload []byte) (Access, error) {
	r := reader{rest: payload}
	word := r.word()
	f := Access{
		ID: h.B, Op: Op(word), Window: number(h), Offset: int(word >> 8), Length: r.size(),
		Old: int64(r.word()), New: int64(r.word()),
	}
	return f, r.check("access to a window", f.ID != 0 && f.Op <= OpSwap)
}

// A Piece is the header of bytes on their way into or out of a window.
type Piece struct {
	Kind   Kind   // KindPut or KindGot
	Of     uint64 // the window of a Put, or the access of a Get
	Offset int    // in the window
}

// Header returns the header to send with the bytes.
func (f Piece) Header() transport.Header { return header(f.Kind, uint64(f.Offset), f.Of) }

// ParsePiece accepts any header.
func ParsePiece(h transport.Header) Piece { return Piece{KindOf(h), h.B, int(number(h))} }

// An Outcome is how an access ended.
type Outcome uint8

// The outcomes.
const (
	Done      Outcome = iota
	Closed            // there is no such window
	Denied            // it lacks the access or the range
	Unaligned         // the word of an atomic operation
	Indirect          // there can be no lease or view, but frames work
	Full              // the asker has as many leases and views as it may
)

// A Result is the owner's answer to an [Access].
type Result struct {
	ID      uint64
	Outcome Outcome
	Value   int64 // the word before an atomic operation
	Word    int   // the number of a lease's state word, or 0
	Region  transport.Region
	Cause   string // of Indirect
}

// Encode returns the frame.
func (f Result) Encode() Frame {
	frame := newFrame(KindResult, uint64(f.Word)<<8|uint64(f.Outcome), f.ID, uint64(f.Value))
	frame.addRegion(f.Region)
	return frame.withText(f.Cause)
}

// ParseResult checks the frame.
func ParseResult(h transport.Header, payload []byte) (Result, error) {
	r := reader{rest: payload}
	f := Result{
		ID: h.B, Outcome: Outcome(number(h)), Word: int(number(h) >> 8),
		Value: int64(r.word()), Region: r.region(), Cause: r.text(),
	}
	return f, r.check("result of an access", f.Outcome <= Full)
}

// A Revoke tells a lease's holder that the window has closed.
type Revoke struct {
	ID   uint64 // of the access that asked for the lease
	Word int    // as in its [Result]
}

// Encode returns the frame.
func (f Revoke) Encode() Frame { return newFrame(KindRevoke, uint64(f.Word), f.ID) }

// ParseRevoke accepts any header.
func ParseRevoke(h transport.Header) Revoke { return Revoke{h.B, int(number(h))} }
