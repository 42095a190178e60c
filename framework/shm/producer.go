package shm

import (
	"encoding/binary"
	"math"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/transport"
)

// A Producer is the writing end of a ring, for a [Conn] to use.
type Producer struct {
	records  []byte
	consumed *atomic.Uint64

	offset   int    // of the next record
	position uint64 // the same, counted since the start
	room     int    // bytes known to be free, less the reserve
	reserve  int    // bytes that only writeReserved may use
	refused  int    // room that the last refused write wanted

	// Free lines begin with zeros, except perhaps those between these positions.
	cleanTo, dirtyTo uint64
	// A record of one line that ends before this offset needs no check and no zeroing.
	plainTo int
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
	defer raceAcquire()
	return p.consumed.Load()
}

// write publishes a record, or reports that there is no room for it. The payload is at
// most [MaxPayload] long, and flag is 0 or noteFlag.
func (p *Producer) write(h transport.Header, payload []byte, flag uint64) bool {
	at, size := place(len(payload))
	start := p.offset
	word := stamp(p.position)<<32 | flag | uint64(len(payload))
	first := line(p.records, start)
	// One line always stays free, so that the line after a record can be a zeroed one.
	if size >= p.room || size > len(p.records)-start {
		return p.makeRoom(size) && p.write(h, payload, flag)
	}
	record := p.records[start : start+size]
	if size >= minBulk {
		p.markDirty(size)
		lines.Claim(line(p.records, (start+size)%len(p.records))[:]) // for zeroAhead
	}
	// The consumer is polling the first line, so its stores come last and together.
	if at == shortPayloadAt && len(payload) > oneLine {
		copy(record[lineSize:], payload[oneLine:])
		*(*[oneLine]byte)(record[at:]) = [oneLine]byte(payload)
	} else {
		lines.Write(record[at:], payload)
	}
	p.advance(size)
	publish(first, h, word)
	p.plainTo = min(p.offset+min(p.room, int(min(p.cleanTo-p.position, maxCapacity))), len(p.records))
	return true
}

func publish(first *[lineSize]byte, h transport.Header, word uint64) {
	binary.LittleEndian.PutUint64(first[8:], h.A)
	binary.LittleEndian.PutUint64(first[16:], h.B)
	raceRelease()
	firstWord(first).Store(word)
}

// writeReserved is write with the use of the reserve.
func (p *Producer) writeReserved(h transport.Header, payload []byte, flag uint64) bool {
	reserve := p.reserve
	p.room, p.reserve = p.room+reserve, 0
	written := p.write(h, payload, flag)
	p.room, p.reserve, p.plainTo = p.room-reserve, reserve, 0
	return written
}

// markDirty notes that the consumer may not zero the lines of the next record.
func (p *Producer) markDirty(size int) {
	again := p.position + uint64(len(p.records))
	p.cleanTo, p.dirtyTo = min(p.cleanTo, again), again+uint64(size)
}

// advance passes a record that is about to be published, and sees that the line
// after it begins with zeros.
func (p *Producer) advance(size int) {
	p.position, p.room = p.position+uint64(size), p.room-size
	if p.offset += size; p.offset == len(p.records) {
		p.offset = 0
	}
	if p.position >= p.cleanTo {
		p.zeroAhead(size)
	}
}

// zeroAhead zeroes what a bulk record of the last lap may have left after a record
// of the given size: a run of lines if more short ones are likely, else one.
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
func (p *Producer) makeRoom(size int) bool {
	skip := len(p.records) - p.offset
	if size <= skip {
		skip = 0
	}
	if p.refused = skip + size; !p.ready() {
		return false
	}
	p.refused = 0
	if skip > 0 {
		record, word := line(p.records, p.offset), stamp(p.position)<<32|skipLength
		if skip >= minBulk {
			p.markDirty(skip)
		}
		p.advance(skip)
		p.plainTo = 0
		firstWord(record).Store(word)
	}
	return true
}

// ready reports whether there is now room for the record that write last refused.
func (p *Producer) ready() bool {
	if p.refused >= p.room {
		p.findRoom()
	}
	return p.refused < p.room
}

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
