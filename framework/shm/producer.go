package shm

import (
	"encoding/binary"
	"math"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/lines"
)

// A Producer is the writing end of a ring. One goroutine uses it at a time.
type Producer struct {
	records  []byte
	consumed *atomic.Uint64

	offset   int    // of the next record
	position uint64 // the same, counted since the start
	room     int    // bytes known to be free
	refused  int    // room that the last refused Write wanted

	// Free lines begin with zeros, except perhaps those between these positions.
	cleanTo, dirtyTo uint64
	// A record of one or two lines that ends before this offset needs no check or chore.
	quickTo int
}

// NewProducer returns the writing end of a ring in mem, which holds zeros, is
// aligned to 8 bytes (64 for speed), and is [RingSize] long.
func NewProducer(mem []byte) *Producer {
	control, records := splitRing(mem)
	return &Producer{records: records, consumed: &Words(control)[0], room: len(records)}
}

// Write publishes a frame, or reports that there is no room for it. The payload
// is at most [MaxPayload] long.
func (p *Producer) Write(h Header, payload []byte) bool {
	at, size := place(len(payload))
	// One line always stays free, so that the line after a record can be a zeroed one.
	if size >= p.room || size > len(p.records)-p.offset {
		return p.writeAtEdge(h, payload)
	}
	start := p.offset
	record := p.records[start : start+size]
	word := stamp(p.position)<<32 | uint64(len(payload))
	if size >= minBulk {
		p.soil(size)
		lines.Claim(line(p.records, (start+size)%len(p.records))) // for clean
	}

	// The consumer is polling the first line, so its stores come last and together.
	if at == shortPayloadAt && len(payload) > oneLine {
		copy(record[lineSize:], payload[oneLine:])
		*(*[oneLine]byte)(record[at:]) = [oneLine]byte(payload)
	} else {
		lines.Write(record[at:], payload)
	}
	p.advance(size)
	putHeader(line(p.records, start), h)
	raceRelease()
	firstWord(line(p.records, start)).Store(word)
	if size <= 4*lineSize && start/claimRun != p.offset/claimRun {
		p.claim()
	}
	p.quickTo = min(p.offset+min(p.room, int(min(p.cleanTo-p.position, claimRun))), p.offset|(claimRun-1), len(p.records))
	return true
}

// soil notes that the consumer will not scrub the next record.
func (p *Producer) soil(size int) {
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
		p.clean(size)
	}
}

// clean zeroes what a bulk record of the last lap may have left after a record
// of the given size: a run of lines if more short ones are likely, else one.
func (p *Producer) clean(size int) {
	if p.position >= p.dirtyTo {
		p.cleanTo = math.MaxUint64
		return
	}
	run := lineSize
	if size < claimRun {
		run = min(claimRun, p.room, len(p.records)-p.offset)
	}
	for at := 0; at < run; at += lineSize {
		binary.LittleEndian.PutUint64(p.records[p.offset+at:], 0)
	}
	p.cleanTo = p.position + uint64(run)
}

// claimRun is how much is claimed or cleaned at once for short records.
const claimRun = 16 * lineSize

// claim starts pulling the run of lines after the next into our cache. The misses
// overlap each other, where a stream of short records would meet them one by one.
func (p *Producer) claim() {
	ahead := p.records[p.offset:]
	for at := claimRun; at < min(2*claimRun, p.room, len(ahead)); at += lineSize {
		lines.ClaimFree(line(ahead, at))
	}
}

// maxExpected bounds what Expect claims, and so how long it takes.
const maxExpected = 16 << 10

// Expect is for a sender that is about to wait, and will probably write so many
// bytes afterwards. Where that pays, it takes their lines into our cache meanwhile.
func (p *Producer) Expect(bytes int) {
	if !lines.SlowToReclaim {
		return
	}
	// The consumer is polling the first line.
	ahead := p.records[p.offset:]
	ahead = ahead[:min(lineSize+min(max(bytes, 0), maxExpected), p.room, len(ahead))]
	for at := lineSize; at < len(ahead); at += lineSize {
		ahead[at] = 0
	}
}

// writeAtEdge handles a record that meets the end of the ring or of the room
// that we know of.
func (p *Producer) writeAtEdge(h Header, payload []byte) bool {
	if len(payload) > MaxPayload(len(p.records)) {
		panic("shm: payload longer than MaxPayload")
	}
	_, size := place(len(payload))
	skip := len(p.records) - p.offset
	if size <= skip {
		skip = 0
	}
	if p.refused = skip + size; !p.Ready() {
		return false
	}
	p.refused = 0
	if skip > 0 {
		record, word := line(p.records, p.offset), stamp(p.position)<<32|skipLength
		if skip >= minBulk {
			p.soil(skip)
		}
		p.advance(skip)
		firstWord(record).Store(word)
	}
	return p.Write(h, payload)
}

// Ready reports whether there is now room for the frame that Write last refused.
func (p *Producer) Ready() bool { return p.hasRoom(p.refused) }

// Fits reports whether Write will take so many frames of this length in a row.
func (p *Producer) Fits(frames, length int) bool {
	_, size := place(length)
	return p.hasRoom((frames + 1) * size) // one may be lost to a skip
}

func (p *Producer) hasRoom(size int) bool {
	if size >= p.room {
		p.findRoom()
	}
	return size < p.room
}

func (p *Producer) findRoom() {
	// A position that makes no sense yields no room: it stalls only the peer's ring.
	if used := p.position - p.consumed.Load(); used <= uint64(len(p.records)) {
		p.room = max(p.room, len(p.records)-int(used))
	}
	raceAcquire()
}
