package smcore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// The segment of a pair. Side 0 dialled. Only the two sides' fixed parts are
// touched by every connection, three pages in all.
//
//	0         5504       12288
//	+---------+--------+-+-----------+-----------+---------+---------+
//	| side 0  | side 1 | | reserve 0 | reserve 1 | extra 0 | extra 1 |
//	+---------+--------+-+-----------+-----------+---------+---------+
//
// A side holds what that process produces:
//
//	0        128        1152          3328         5504
//	+--------+----------+-------------+------------+
//	| wishes | latches  | queue ring  |  ACK ring  |
//	+--------+----------+-------------+------------+
//
// Its reserve is one fragment of its own, for when the free lists are empty.
const (
	lineSize = 64

	queueSlots = 32
	ringSize   = 128 + queueSlots*lineSize

	latchesAt = 128
	queueAt   = latchesAt + 1024
	acksAt    = queueAt + ringSize
	sideSize  = acksAt + ringSize
	fixedSize = 12 << 10

	// quota is the number of frames that may await their ACK. It leaves slack for
	// a ring's spare line, its unreported eighth and a mark, so they can fill
	// neither the queue nor the ACK ring.
	quota = 24
	// largeQuota is how many of those may hold large fragments.
	largeQuota = 8

	maxFragment = 4 << 20
	maxExtra    = 1<<30 + 128
)

type geometry struct{ reserve, extra int }

func (g geometry) size() int { return fixedSize + 2*g.reserve + 2*g.extra }

func (g geometry) check(segmentSize int) error {
	if g.reserve < transport.MinFrame || g.reserve > maxFragment || g.extra > maxExtra || (g.reserve|g.extra)%lineSize != 0 {
		return fmt.Errorf("the peer proposed an impossible layout (reserve %d, extra %d)", g.reserve, g.extra)
	}
	if segmentSize < g.size() {
		return fmt.Errorf("the peer's segment is too short: %d bytes, not %d", segmentSize, g.size())
	}
	return nil
}

type side struct {
	wishes                               *atomic.Uint64
	latches, queue, acks, reserve, extra []byte
}

func (g geometry) side(mem []byte, n int) side {
	fixed := mem[n*sideSize:][:sideSize]
	return side{
		wishes:  &shm.Words(fixed)[0],
		latches: fixed[latchesAt:queueAt],
		queue:   fixed[queueAt:acksAt],
		acks:    fixed[acksAt:],
		reserve: mem[fixedSize+n*g.reserve:][:g.reserve],
		extra:   mem[fixedSize+2*g.reserve+n*g.extra:][:g.extra],
	}
}

// An entry is the payload of a record in a queue or an ACK ring. The record's
// header is the frame's.
//
//	0        8        12       16                    40
//	+--------+--------+--------+---------------------+
//	| offset | length |  kind  | payload, if inQueue |
//	+--------+--------+--------+---------------------+
type entry struct {
	offset uint64 // in the sender's fragment segment
	length uint32
	kind   entryKind
}

const (
	entrySize = 16
	// maxInQueue is the longest payload that shares a cache line with its entry.
	maxInQueue = 24
)

type entryKind uint32

const (
	inFragment entryKind = iota + 1 // or in none, if the length is 0
	inReserve
	mark     // the last entry of a queue; it gets no ACK
	ackTaken // the status of an ACK
	ackRefused
	inQueue // it gets no ACK, and is outside the quota
)

func (e entry) encode(b *[entrySize]byte) []byte {
	binary.LittleEndian.PutUint64(b[0:], e.offset)
	binary.LittleEndian.PutUint32(b[8:], e.length)
	binary.LittleEndian.PutUint32(b[12:], uint32(e.kind))
	return b[:]
}

// decodeEntry returns an entry of no kind if the length is wrong.
func decodeEntry(b []byte) entry {
	rest := len(b) - entrySize
	if rest < 0 || rest > maxInQueue {
		return entry{}
	}
	e := entry{binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint32(b[8:]), entryKind(binary.LittleEndian.Uint32(b[12:]))}
	if e.kind == inQueue && e.length != uint32(rest) || e.kind != inQueue && rest != 0 {
		return entry{}
	}
	return e
}

// A hello is what each side sends with its segments.
//
//	0       4         6              8         12      16      32        256
//	+-------+---------+--------------+---------+-------+-------+---------+
//	| magic | version | ring version | reserve | extra | note  | refusal |
//	+-------+---------+--------------+---------+-------+-------+---------+
type hello struct {
	geometry
	note    [2]uint64
	refusal string // why the listener will not connect, padded with zeros
}

const (
	helloMagic   = 0x53434d47 // "GMCS"
	helloVersion = 1

	helloVersionAt = 4
	helloRingAt    = 6
	helloReserveAt = 8
	helloExtraAt   = 12
	helloNoteAt    = 16
	helloRefusalAt = 32
	helloSize      = 256
)

func (h hello) encode() []byte {
	b := make([]byte, helloSize)
	le := binary.LittleEndian
	le.PutUint32(b, helloMagic)
	le.PutUint16(b[helloVersionAt:], helloVersion)
	le.PutUint16(b[helloRingAt:], shm.RingVersion)
	le.PutUint32(b[helloReserveAt:], uint32(h.reserve))
	le.PutUint32(b[helloExtraAt:], uint32(h.extra))
	le.PutUint64(b[helloNoteAt:], h.note[0])
	le.PutUint64(b[helloNoteAt+8:], h.note[1])
	copy(b[helloRefusalAt:], h.refusal)
	return b
}

func decodeHello(b []byte) (hello, error) {
	le := binary.LittleEndian
	if len(b) != helloSize || le.Uint32(b) != helloMagic {
		return hello{}, errors.New("the peer did not send a shared-memory handshake")
	}
	if v, ring := le.Uint16(b[helloVersionAt:]), le.Uint16(b[helloRingAt:]); v != helloVersion || ring != shm.RingVersion {
		return hello{}, fmt.Errorf("the peer's layout is version %d.%d and ours %d.%d: build both with one gomca",
			v, ring, helloVersion, shm.RingVersion)
	}
	return hello{
		geometry: geometry{reserve: int(le.Uint32(b[helloReserveAt:])), extra: int(le.Uint32(b[helloExtraAt:]))},
		note:     [2]uint64{le.Uint64(b[helloNoteAt:]), le.Uint64(b[helloNoteAt+8:])},
		refusal:  string(bytes.TrimRight(b[helloRefusalAt:], "\x00")),
	}, nil
}

func roundUp(n, to int) int { return (n + to - 1) / to * to }
