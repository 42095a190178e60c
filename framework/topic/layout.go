package topic

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"

	"github.com/gomca/gomca/framework/shm"
)

// A topic has three kinds of shared memory. The handshake carries their version. Every field is a
// 64-bit word, and words that change at different rates have cache lines of their own.
//
// The header, which only the publisher can write:
//
//	0         8     16       128    256
//	+---------+-----+--------+------+------------------+
//	| horizon | log | closed | head | segment ids[160] |
//	+---------+-----+--------+------+------------------+
//
// Segments, which only the publisher can write. One of them is the log, and the others have messages:
//
//	+--------------------------------------+------------+
//	| messages, each at a multiple of 64   | segment id |
//	+--------------------------------------+------------+
//	| records, a power of two of them      | segment id |
//	+--------------------------------------+------------+
//
//	a record:  | seq | segment id | offset | length |
//
// A control block for each subscriber, which only it and the publisher map:
//
//	0        8           136    144        152    256                 272                288
//	+--------+-----------+------+----------+------+-------------------+------------------+--------------+
//	| cursor | holds[16] | lost | unmapped | left | subscriber's bell | publisher's bell | disconnected |
//	+--------+-----------+------+----------+------+-------------------+------------------+--------------+
const layoutVersion = 2

const (
	alignment   = 64
	maxHolds    = 16
	maxSegments = 160 // few enough that a socket's buffer takes them all
	firstSeq    = 1   // so that 0 can mean no message

	headerSize  = int(unsafe.Sizeof(header{}))
	recordSize  = int(unsafe.Sizeof(record{}))
	trailerSize = 8
	controlSize = int(unsafe.Sizeof(control{}))
)

// A header is what the publisher tells all subscribers. The head only says how many messages to skip, and
// may safely be seen early or late, so the publisher spares each message an atomic store of it.
type header struct {
	horizon  atomic.Uint64 // the oldest message that may still be taken
	log      atomic.Uint64 // the id of the log's segment
	closed   atomic.Uint64 // not 0 after the publisher's Close
	_        [13]uint64
	head     uint64 // the number of the next message
	_        [15]uint64
	segments [maxSegments]atomic.Uint64 // the id of the open segment in each slot, or 0
}

func viewHeader(mem []byte) *header { return (*header)(unsafe.Pointer(&mem[:headerSize][0])) }

// A record says where a message is. The store of seq publishes it.
type record struct {
	seq atomic.Uint64
	extent
}

// recordBytes returns the place of a message's record in a log, which has room for at least one.
func recordBytes(log []byte, seq uint64) []byte {
	return log[int(seq&uint64(len(log)/recordSize-1))*recordSize:][:recordSize]
}

func recordOf(log []byte, seq uint64) *record {
	return (*record)(unsafe.Pointer(&recordBytes(log, seq)[0]))
}

// An extent is a range of a segment. The empty one has no segment.
type extent struct {
	segment        segmentID
	offset, length uint64
}

// end returns the first offset after the extent at which another can begin.
func (e *extent) end() int { return int(e.offset) + shm.RoundUp(int(e.length), alignment) }

// load reads each word exactly once.
func (e *extent) load() extent {
	return extent{segmentID(atomic.LoadUint64((*uint64)(&e.segment))), atomic.LoadUint64(&e.offset), atomic.LoadUint64(&e.length)}
}

// A segmentID is never 0, and a publisher never uses one twice.
type segmentID uint64

func newSegmentID(serial uint64, slot int) segmentID {
	return segmentID(serial*maxSegments + uint64(slot))
}

func (id segmentID) slot() int { return int(id % maxSegments) }

// splitSegment returns the parts of a segment, which is at least trailerSize long.
func splitSegment(mem []byte) (data []byte, id segmentID) {
	end := len(mem) - trailerSize
	return mem[:end:end], segmentID(binary.LittleEndian.Uint64(mem[end:]))
}

func labelSegment(mem []byte, id segmentID) {
	binary.LittleEndian.PutUint64(mem[len(mem)-trailerSize:], uint64(id))
}

// A control block is what a subscriber tells the publisher, which trusts none of it.
type control struct {
	cursor   atomic.Uint64           // the next message that it wants
	holds    [maxHolds]atomic.Uint64 // the messages that it has not released, or 0
	lost     atomic.Uint64           // how many messages before the cursor it has skipped
	unmapped atomic.Uint64           // the total size of the segments that it has let go of
	left     atomic.Uint64           // not 0 once it will take no more messages
	_        [12]uint64

	subscriberBell, publisherBell [shm.BellSize]byte
	disconnected                  atomic.Uint64 // the publisher sets it
}

func viewControl(mem []byte) *control { return (*control)(unsafe.Pointer(&mem[:controlSize][0])) }

// latest returns the number of the first of the n messages before head, or 0 if there are fewer.
func latest(head, n uint64) uint64 { return head - min(head, n) }
