package shm

import (
	"encoding/binary"
	"errors"
	"math"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/lines"
)

// ErrCorrupt means that the peer wrote something impossible into shared memory.
var ErrCorrupt = errors.New("shm: the peer corrupted the shared memory")

// A Consumer is the reading end of a ring. One goroutine uses it at a time.
type Consumer struct {
	records  []byte
	consumed *atomic.Uint64

	offset    int    // of the next record
	position  uint64 // the same, counted since the start
	lent      int    // size of the record that Read returned
	wide      bool   // the last record had two lines, and the next has room for them
	published uint64 // the last value stored in consumed

	scrubbed    uint64 // the position up to which lines are scrubbed
	scrubOffset int
	leaveFrom   int // the size from which a record is left unscrubbed
}

// The bytes that one Tidy scrubs.
const (
	idleScrubMin = 8 * lineSize
	idleScrubMax = 64 * lineSize
)

// NewConsumer returns the reading end of a ring in mem; see [NewProducer].
func NewConsumer(mem []byte) *Consumer {
	control, records := splitRing(mem)
	c := &Consumer{records: records, consumed: &Words(control)[0], leaveFrom: minBulk}
	if lines.SlowToReclaim {
		c.leaveFrom = math.MaxInt
	}
	return c
}

// Ready reports whether Read has a record to look at.
func (c *Consumer) Ready() bool {
	return firstWord(line(c.records, c.offset)).Load() != 0
}

// Watch is Ready for a caller that spins. If the last frame was a little longer
// than a line it looks at the second line too, so that the two arrive together.
func (c *Consumer) Watch() bool {
	if c.wide {
		firstWord(line(c.records, c.offset+lineSize)).Load()
	}
	return c.Ready()
}

// Read returns the oldest frame, if there is one. The payload is the ring's own
// memory until Release. The only error is [ErrCorrupt].
func (c *Consumer) Read() (h Header, payload []byte, ok bool, err error) {
	word := firstWord(line(c.records, c.offset)).Load()
	if word>>32 != stamp(c.position) {
		return h, nil, false, c.idle(word)
	}
	raceAcquire()
	length := int(uint32(word))
	at, size := place(length)
	record := c.records[c.offset:]
	if size > len(record) {
		// Only a record that did not fit is skipped for.
		if _, largest := place(MaxPayload(len(c.records))); length != skipLength || len(record) >= largest {
			return h, nil, false, ErrCorrupt
		}
		c.pass(len(record))
		return c.Read()
	}
	c.lent = size
	h = Header{A: binary.LittleEndian.Uint64(record[8:]), B: binary.LittleEndian.Uint64(record[16:])}
	return h, record[at : at+length : at+length], true, nil
}

// idle is what Read does when there is no record.
func (c *Consumer) idle(word uint64) error {
	if word != 0 {
		return ErrCorrupt
	}
	c.Tidy()
	return nil
}

// Tidy does work that Release would otherwise have to. Call it when there is no
// frame; Read does.
func (c *Consumer) Tidy() {
	if c.position >= c.scrubbed+idleScrubMin {
		c.scrub(min(c.position, c.scrubbed+idleScrubMax))
	}
}

func (c *Consumer) scrub(to uint64) {
	records, offset := c.records, c.scrubOffset
	for n := (to - c.scrubbed) / lineSize; n > 0; n-- {
		binary.LittleEndian.PutUint64(records[offset:], 0)
		if offset += lineSize; offset == len(records) {
			offset = 0
		}
	}
	c.scrubbed, c.scrubOffset = to, offset
}

// Take is copy, for the payload that Read returned. It is faster, but may spoil
// the payload.
func (c *Consumer) Take(dst, payload []byte) int {
	if !c.scrubs(dst, payload) {
		return lines.Read(dst, payload)
	}
	whole := len(payload) &^ (lineSize - 1)
	lines.ReadAndScrub(dst[:whole], payload[:whole])
	c.takeRest(dst, payload, whole)
	return len(payload)
}

// TakePast is Take for bytes that nobody will read while they could still be in
// the cache.
func (c *Consumer) TakePast(dst, payload []byte) int {
	if c.lent < minBulk || !c.scrubs(dst, payload) {
		return lines.CopyPast(dst, payload)
	}
	whole := len(payload) &^ (lineSize - 1)
	lines.ReadPastAndScrub(dst[:whole], payload[:whole])
	c.takeRest(dst, payload, whole)
	return len(payload)
}

// scrubs reports whether a payload is to be scrubbed as it is taken. A transport
// may have lent a copy in its place.
func (c *Consumer) scrubs(dst, payload []byte) bool {
	n := len(payload)
	return n > maxShort && n <= len(dst) && n < c.lent && c.lent < c.leaveFrom &&
		&payload[0] == &c.records[c.offset+longPayloadAt]
}

// takeRest follows the copying and scrubbing of a payload's whole lines.
func (c *Consumer) takeRest(dst, payload []byte, whole int) {
	copy(dst[whole:], payload[whole:])
	c.scrub(c.position + longPayloadAt)
	c.scrubbed += uint64(whole)
	if c.scrubOffset += whole; c.scrubOffset == len(c.records) {
		c.scrubOffset = 0
	}
}

// Release gives up the frame that Read returned. The producer is told of free
// room only every eighth of the ring; Release reports whether it was told now,
// and so may need waking.
func (c *Consumer) Release() (told bool) {
	if told = c.pass(c.lent); told {
		c.publish()
	}
	c.lent = 0
	return told
}

// pass is advance for a record that may be a bulk one.
func (c *Consumer) pass(size int) bool {
	if size < c.leaveFrom {
		return c.advance(size)
	}
	c.scrub(c.position)
	due := c.advance(size)
	c.scrubbed, c.scrubOffset = c.position, c.offset
	return due
}

// advance passes a record, and reports whether it is time to publish.
func (c *Consumer) advance(size int) bool {
	c.position += uint64(size)
	if c.offset += size; c.offset == len(c.records) {
		c.offset = 0
	}
	c.wide = size == 2*lineSize && c.offset+lineSize < len(c.records)
	return c.position-c.published >= uint64(len(c.records))/8
}

func (c *Consumer) publish() {
	c.scrub(c.position)
	c.published = c.position
	raceRelease()
	c.consumed.Store(c.position)
}
