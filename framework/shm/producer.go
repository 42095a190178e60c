package shm

import (
	"encoding/binary"
	"math"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/internal/raceedge"
	"github.com/gomca/gomca/framework/transport"
)

// A Producer is the writing end of a ring, for a [Conn] to use.
type Producer struct {
	records  []byte
	consumed *atomic.Uint64

	offset   int    // of the next record
	position uint64 // the same, counted since the start
	room     int    // bytes known to be free, less the reserve
	reserve  int    // bytes that only Conn.SendReserved may use
	refused  int    // room that the last refused write wanted

	// Free lines begin with zeros, except perhaps those between these positions.
	cleanTo, dirtyTo uint64
}

// NewProducer returns the writing end of a ring in mem, which holds zeros, is
// aligned to 8 bytes (64 for speed), and is [RingSize] long.
func NewProducer(mem []byte) *Producer {
	control, records := splitRing(mem)
	reserve := min(len(records)/8, 8*lineSize)
	return &Producer{records: records, consumed: &Words(control)[0], room: len(records) - reserve, reserve: reserve}
}

// Written returns the position after the latest record, in bytes since the start.
func (p *Producer) Written() uint64 { return p.position }

// Consumed returns the position up to which the peer says that it has released records.
// It says so at once for a note. Any goroutine may call it.
func (p *Producer) Consumed() uint64 {
	defer raceedge.Acquire()
	return p.consumed.Load()
}

// write publishes a record, or reports that there is no room for it. The payload is at
// most [MaxPayload] long, and flag is 0 or noteFlag.
//
// The order of its stores matters. The consumer goes on to the line after a record as soon as it
// has read it, so that line must begin with zeros before the record appears. And the consumer is
// polling the record's first line, so the stores to that come last and together, which moves the
// line between the cores only once. The store of the first word publishes the record.
func (p *Producer) write(h transport.Header, payload []byte, flag uint64) bool {
	at, size := place(len(payload))
	// One line always stays free, so that the line after a record can be a zeroed one.
	if size >= p.room || size > len(p.records)-p.offset {
		fits := p.makeRoom(size)
		if !fits {
			return false
		}
	}
	first, word := line(p.records, p.offset), stamp(p.position)<<32|flag|uint64(len(payload))
	if size > lineSize {
		payload = p.writeLaterLines(payload, at, size)
	}
	p.advance(size)
	if p.position >= p.cleanTo {
		p.zeroAhead(size)
	}
	copy(first[shortPayloadAt:], payload)
	binary.LittleEndian.PutUint64(first[8:], h.A)
	binary.LittleEndian.PutUint64(first[16:], h.B)
	raceedge.Release()
	firstWord(first).Store(word)
	return true
}

// writeLaterLines fills the next record from its second line on. At and size are the results of
// place. It returns the part of the payload that belongs in the first line.
func (p *Producer) writeLaterLines(payload []byte, at, size int) (head []byte) {
	if size >= minBulk {
		p.markDirty(size)
		lines.Claim(line(p.records, wrap(p.records, p.offset+size))[:]) // for zeroAhead
	}
	split := lineSize - at
	lines.Write(p.records[p.offset+lineSize:p.offset+size], payload[split:])
	return payload[:split]
}

// setReserve sets how many free bytes write must leave alone.
func (p *Producer) setReserve(bytes int) { p.room, p.reserve = p.room+p.reserve-bytes, bytes }

// markDirty notes that the consumer may not zero the lines of the next record.
func (p *Producer) markDirty(size int) {
	nextLap := p.position + uint64(len(p.records))
	p.cleanTo, p.dirtyTo = min(p.cleanTo, nextLap), nextLap+uint64(size)
}

// advance passes a record that is about to be published.
func (p *Producer) advance(size int) {
	p.position, p.offset, p.room = p.position+uint64(size), wrap(p.records, p.offset+size), p.room-size
}

// zeroAhead is for a producer that has advanced to cleanTo or beyond, past a record of the given
// size. There a bulk record of the last lap may have left bytes that would pass for a record. It
// zeroes the first word of a run of lines if more short records are likely, and else of one.
func (p *Producer) zeroAhead(size int) {
	if p.position >= p.dirtyTo {
		p.cleanTo = math.MaxUint64
		return
	}
	run := lineSize
	if size < zeroRun {
		run = max(lineSize, min(zeroRun, p.room, len(p.records)-p.offset)&^(lineSize-1))
	}
	for at := 0; at < run; at += lineSize {
		binary.LittleEndian.PutUint64(p.records[p.offset+at:], 0)
	}
	p.cleanTo = p.position + uint64(run)
}

// zeroRun is how much is zeroed at once for short records.
const zeroRun = 16 * lineSize

// touch writes to the free lines after the one that the consumer is polling. A prefetch
// would not do: the processor drops most of so many.
func (p *Producer) touch(bytes int) {
	ahead := p.records[p.offset:]
	ahead = ahead[:max(0, min(lineSize+bytes, p.room, len(ahead)))]
	for at := lineSize; at < len(ahead); at += lineSize {
		ahead[at] = 0
	}
}

// makeRoom is for a record that meets the end of the ring or of the room that we know
// of. It reports whether the record now fits.
//
// Records never wrap, so one that would pass the end needs the rest of the ring as well as its own
// size. If there is room for both, makeRoom publishes a skip over that rest. If not, it changes
// nothing but refused, by which checkRoom later tells when to try again.
func (p *Producer) makeRoom(size int) bool {
	skip := len(p.records) - p.offset
	if size <= skip {
		skip = 0
	}
	p.refused = skip + size
	fits := p.checkRoom()
	if !fits {
		return false
	}
	p.refused = 0
	if skip > 0 {
		record, word := line(p.records, p.offset), stamp(p.position)<<32|skipLength
		if skip >= minBulk {
			p.markDirty(skip)
		}
		p.advance(skip)
		if p.position >= p.cleanTo {
			p.zeroAhead(skip)
		}
		firstWord(record).Store(word)
	}
	return true
}

// checkRoom reports whether there is now room for the record that write last refused. It asks the
// consumer only if the room that we know of is too little.
func (p *Producer) checkRoom() bool {
	if p.refused >= p.room {
		p.findRoom()
	}
	return p.refused < p.room
}

// findRoom brings room up to date with what the consumer has published.
func (p *Producer) findRoom() {
	// A position that makes no sense yields no room: it stalls only the peer's ring.
	if used := p.position - p.Consumed(); used <= uint64(len(p.records)) {
		p.room = max(p.room, len(p.records)-p.reserve-int(used))
	}
}

// Trim returns the ring's free pages to the system. Zeros suit any free line, so a
// failure changes nothing.
func (p *Producer) Trim() {
	p.findRoom()
	free := max(0, p.room)
	first := min(free, len(p.records)-p.offset)
	_ = Punch(p.records[p.offset : p.offset+first])
	_ = Punch(p.records[:free-first])
}
