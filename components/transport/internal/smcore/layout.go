package smcore

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// protocol's version covers everything in this file, and the layout of rings.
var protocol = handshake.Protocol{Name: "gomca's shared-memory protocol", Magic: "GMCS", Version: shm.RingVersion}

// The segment of a pair. Side 0 dialled. Every connection touches the two sides, and
// the rest costs nothing until it is used. Reserves and boxes begin on pages.
//
//	0        4096     8192
//	+--------+--------+---------+---------+-----------+-----------+-------+-------+
//	| side 0 | side 1 | words 0 | words 1 | reserve 0 | reserve 1 | box 0 | box 1 |
//	+--------+--------+---------+---------+-----------+-----------+-------+-------+
//
// A side holds what that process produces:
//
//	0          16               128          4096
//	+----------+----------------+------------+
//	| doorbell | boxes returned | queue ring |
//	+----------+----------------+------------+
//
// Its words are the state words of its direct copies. Its reserve is one fragment of
// its own, for when the free lists are empty.
const (
	lineSize = 64

	queueAt   = 128
	sideSize  = 4 << 10
	wordsSize = 32 << 10

	maxFragment = 4 << 20
	minBox      = 4 << 10
	maxBox      = 1 << 30
)

type geometry struct{ reserve, box int } // box is a ring's capacity, or 0

var pageSize = os.Getpagesize()

func (g geometry) reservesAt() int { return shm.RoundUp(2*sideSize+2*wordsSize, pageSize) }

func (g geometry) boxesAt() int { return g.reservesAt() + 2*shm.RoundUp(g.reserve, pageSize) }

func (g geometry) boxPages() int {
	if g.box == 0 {
		return 0
	}
	return shm.RoundUp(shm.RingSize(g.box), pageSize)
}

func (g geometry) size() int { return g.boxesAt() + 2*g.boxPages() }

func (g geometry) check(segmentSize int) error {
	if g.reserve < transport.MinFrame || g.reserve > maxFragment || g.box != 0 && g.box < minBox || g.box > maxBox || g.box%lineSize != 0 {
		return fmt.Errorf("the peer proposed an impossible layout (reserve %d, fast box %d)", g.reserve, g.box)
	}
	if segmentSize < g.size() {
		return fmt.Errorf("the peer's segment is too short: %d bytes, not %d", segmentSize, g.size())
	}
	return nil
}

type side struct {
	boxesReturned               *atomic.Uint64 // how often it has finished with the other side's box
	bell, queue, words, reserve []byte
	box                         []byte // the ring, with the rest of its last page as spare capacity
}

func (g geometry) side(mem []byte, n int) side {
	fixed := mem[n*sideSize:][:sideSize]
	s := side{
		boxesReturned: &shm.Words(fixed[shm.BellSize:])[0],
		bell:          fixed[:shm.BellSize],
		queue:         fixed[queueAt:],
		words:         mem[2*sideSize+n*wordsSize:][:wordsSize],
		reserve:       mem[g.reservesAt()+n*shm.RoundUp(g.reserve, pageSize):][:g.reserve],
	}
	if g.box != 0 {
		s.box = mem[g.boxesAt()+n*g.boxPages():][:shm.RingSize(g.box):g.boxPages()]
	}
	return s
}

// The segment of a connection between guests has two equal halves, each of whole pages. The
// first holds what the dialer produces. Its hello gives the rings' capacity as that of a box.
//
//	0          16       128
//	+----------+--------+------+
//	| doorbell | unused | ring |
//	+----------+--------+------+
const guestRingAt = 128

func guestHalfSize(capacity int) int {
	return shm.RoundUp(guestRingAt+shm.RingSize(capacity), pageSize)
}

func guestHalf(mem []byte, capacity, n int) (bell, ring []byte) {
	half := mem[n*guestHalfSize(capacity):]
	return half[:shm.BellSize], half[guestRingAt:][:shm.RingSize(capacity)]
}

// A note is a record that is not itself a frame:
//
//	0        8        12       16
//	+--------+--------+--------+
//	| offset | length |  kind  |
//	+--------+--------+--------+
type note struct {
	offset uint64 // in the sender's segment of fragments
	length uint32
	kind   noteKind
}

const noteSize = 16

type noteKind uint32

const (
	inFragment noteKind = iota + 1 // a frame, whose payload is there
	inReserve
	toBox // the next record is in the sender's fast box
	toQueue
)

func (n note) encode(b *[noteSize]byte) []byte {
	binary.LittleEndian.PutUint64(b[0:], n.offset)
	binary.LittleEndian.PutUint32(b[8:], n.length)
	binary.LittleEndian.PutUint32(b[12:], uint32(n.kind))
	return b[:]
}

// decodeNote returns a note of no kind if the length is wrong.
func decodeNote(b []byte) note {
	if len(b) != noteSize {
		return note{}
	}
	return note{binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint32(b[8:]), noteKind(binary.LittleEndian.Uint32(b[12:]))}
}

// Each side sends a hello with its segments, or the listener a refusal, which is text.
//
//	0         4     8
//	+---------+-----+--------------+
//	| reserve | box | greeting ... |
//	+---------+-----+--------------+
const (
	kindHello handshake.Kind = iota + 1
	kindRefusal

	greetingAt = 8
	maxHello   = 4 << 10
)

type hello struct {
	geometry
	greeting []byte
}

func (h hello) encode() []byte {
	le := binary.LittleEndian
	return protocol.Encode(kindHello, append(le.AppendUint32(le.AppendUint32(nil, uint32(h.reserve)), uint32(h.box)), h.greeting...))
}

func decodeHello(kind handshake.Kind, b []byte) (hello, error) {
	switch {
	case kind == kindRefusal:
		return hello{}, fmt.Errorf("the peer refused: %q", b)
	case kind != kindHello || len(b) < greetingAt:
		return hello{}, fmt.Errorf("%w %s: its hello is malformed", handshake.ErrForeign, protocol.Name)
	}
	return hello{geometry{int(binary.LittleEndian.Uint32(b)), int(binary.LittleEndian.Uint32(b[4:]))}, b[greetingAt:]}, nil
}
