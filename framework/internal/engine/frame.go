package engine

import (
	"encoding/binary"
	"math"

	"github.com/gomca/gomca/framework/transport"
)

// A frame's header is two words:
//
//	A: | argument, 56 bits | kind, 8 bits |        B: a size or an id
//
// The payload is a piece of a message, or for control frames a few little-endian
// words. The sender numbers its offers, and both sides name one by that id.
type kind uint8

const (
	//                       argument   B       payload
	frameHello   kind = iota + 1 // rank       magic   credit window
	frameBye                     // -          -       -
	frameEager                   // tag        credit  the whole message
	frameStart                   // tag        size    its first piece
	frameMore                    // -          credit  the next piece
	frameAbort                   // -          -       (ends the pieces early)
	frameCredit                  // -          bytes   -
	frameOffer                   // tag        id      size; or region, latch and whether the sender waits
	frameGrant                   // length     id      (send me the pieces)
	frameResume                  // length     id      the first piece
	frameShare                   // length     id      split, region (copy from split on)
	frameDecline                 // -          id      (I cannot copy my share)
	framePulled                  // -          id      (I have read it: was it still valid?)
	frameTaken                   // -          id      (the receiver has committed)
	frameDone                    // -          id      (the sender has committed)
	frameCancel                  // -          id      (the sender gives up)
	frameRefuse                  // -          id      why the receiver gives up, as text
	frameHolding                 // 1 or 0     -       (I do, or no longer, hold messages back)
	frameWant                    // tag        -       (do you hold one with this tag?)
	framePick                    // as frameOffer, but out of turn and without credit
	framePicked                  // 1 or 0     id      (it found a receive, or did not)
	frameQuit                    // call       rank    why I left a collective call; see group.go
	frameOpen                    // window     id      1 for a view, else 0
	frameOutcome                 // outcome    id      latch id, latch, region; or why there is none
	frameRelease                 // -          id      (ends a lease or a Get)
	framePut                     // window     offset  a piece
	framePutEnd                  // window     id      offset, length
	frameGet                     // window     id      offset, length
	frameGot                     // offset     id      a piece
)

const (
	// helloMagic is "gomca" and the version of this protocol.
	helloMagic = 0x61636d6f67<<16 | 1

	// internalTag and above belong to collective calls. No wildcard matches them.
	internalTag = 1 << 48

	// maxControl is the longest payload of a control frame.
	maxControl = 256

	// maxEager bounds what a peer can make us buffer with one frame.
	maxEager = 16 << 20

	// maxMessage keeps a length within a header's argument.
	maxMessage = 1<<56 - 1

	// maxCredit is the largest window.
	maxCredit = 1 << 30

	// messageCost is the credit that a message takes beyond its payload.
	messageCost = 192
)

func header(k kind, argument, b uint64) transport.Header {
	return transport.Header{A: argument<<8 | uint64(k), B: b}
}

func split(h transport.Header) (k kind, argument uint64) { return kind(h.A), h.A >> 8 }

func validTag(tag uint64) bool { return tag <= MaxTag || tag >= internalTag }

// A body builds the payload of a control frame.
type body []byte

func (b body) word(v uint64) body { return binary.LittleEndian.AppendUint64(b, v) }

// flagged appends | v, 63 bits | flag, 1 bit |.
func (b body) flagged(v uint64, flag bool) body {
	if flag {
		return b.word(v<<1 | 1)
	}
	return b.word(v << 1)
}

// region appends | size, 56 bits | mechanism, 7 bits | preferred, 1 bit | and Ref.
// With one word more it fills the cache line of a frame's header.
func (b body) region(r transport.Region) body {
	return b.flagged(uint64(r.Size)<<7|uint64(r.Mechanism&127), r.Preferred).word(r.Ref[0]).word(r.Ref[1]).word(r.Ref[2])
}

// text ends the payload with as much of s as fits.
func (b body) text(s string) body { return append(b, s[:min(len(s), maxControl-len(b))]...) }

// A reader takes a control frame's payload apart, reading each byte once. After
// anything out of place it yields zeros, and bad is set.
type reader struct {
	rest []byte
	bad  bool
}

func (r *reader) word() uint64 {
	if len(r.rest) < 8 {
		r.bad = true
		return 0
	}
	v := binary.LittleEndian.Uint64(r.rest)
	r.rest = r.rest[8:]
	return v
}

// length reads a word that counts bytes.
func (r *reader) length() int {
	v := r.word()
	if v > min(maxMessage, math.MaxInt) {
		r.bad = true
		return 0
	}
	return int(v)
}

func (r *reader) flagged() (v uint64, flag bool) {
	v = r.word()
	return v >> 1, v&1 != 0
}

func (r *reader) region() transport.Region {
	v, preferred := r.flagged()
	return transport.Region{
		Size: int(v >> 7), Mechanism: transport.Mechanism(v & 127), Preferred: preferred,
		Ref: [3]uint64{r.word(), r.word(), r.word()},
	}
}

func (r *reader) text() string { return string(r.rest[:min(len(r.rest), maxControl)]) }
