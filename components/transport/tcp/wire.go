package tcp

import (
	"encoding/binary"
	"errors"

	"github.com/gomca/gomca/framework/transport"
)

// After its label, each socket carries a run of frames:
//
//	0       3         4        8          16         24
//	+-------+---------+--------+----------+----------+---------+---------+
//	| magic | version | length | header A | header B | payload | trailer |
//	+-------+---------+--------+----------+----------+---------+---------+
//
// Only a short frame has a trailer, a byte that says whether the frame counts. The
// kernel may take just a part of a write. If that happens to a short frame, Send reports
// that there was no room, and decides on the trailer when it is next called. So a short
// frame that Send has taken is wholly in the kernel, with every frame before it.
const (
	frameMark = 0x4e4d47 | 2<<24 // "GMN", version 2

	trailerVoid, trailerValid = 0, 1

	lengthAt  = 4
	headerAAt = 8
	headerBAt = 16
	headSize  = 24

	shortFrame = 128 << 10
	maxFrame   = 1 << 20
)

var errCorrupt = errors.New("tcp: the peer sent something that is not a frame of this version")

func appendHead(b []byte, h transport.Header, length int) []byte {
	le := binary.LittleEndian
	return le.AppendUint64(le.AppendUint64(le.AppendUint32(le.AppendUint32(b, frameMark), uint32(length)), h.A), h.B)
}

// parseHead takes at least headSize bytes.
func parseHead(b []byte) (h transport.Header, length int, err error) {
	le := binary.LittleEndian
	if le.Uint32(b) != frameMark || le.Uint32(b[lengthAt:]) > maxFrame {
		return h, 0, errCorrupt
	}
	return transport.Header{A: le.Uint64(b[headerAAt:]), B: le.Uint64(b[headerBAt:])}, int(le.Uint32(b[lengthAt:])), nil
}
