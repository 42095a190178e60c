package shm

import (
	"encoding/binary"
	"errors"
	"math"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/transport"
)

// ErrCorrupt means that the peer wrote something impossible into shared memory.
var ErrCorrupt = errors.New("shm: the peer corrupted the shared memory")

// A Consumer is the reading end of a ring, for a [Conn] to use.
type Consumer struct {
	records  []byte
	consumed *atomic.Uint64

	offset    int    // of the next record
	position  uint64 // the same, counted since the start
	lent      int    // the size of the record that is on loan
	wide      bool   // the last record had two lines, and the next has room for them
	publishAt uint64 // the position at which consumed is next stored
	step      uint64 // from one such position to the next

	zeroed     uint64 // the position up to which lines begin with zeros again
	zeroOffset int
	leaveFrom  int // the size from which a record's lines are left as they are
}

// The bytes that one empty poll zeroes.
const (
	idleZeroMin = 8 * lineSize
	idleZeroMax = 64 * lineSize
)

// NewConsumer returns the reading end of a ring in mem; see [NewProducer].
func NewConsumer(mem []byte) *Consumer {
	control, records := splitRing(mem)
	c := &Consumer{records: records, consumed: &Words(control)[0], leaveFrom: minBulk}
	c.PublishEvery(len(records) / 8)
	if lines.SlowToReclaim {
		c.leaveFrom = math.MaxInt
	}
	return c
}

// PublishEvery sets how many bytes of released records the consumer gathers before it tells the
// producer of them. Until then the producer can neither reuse nor trim them. The default is an
// eighth of the ring, which is also the most that it may be. Call it before the ring's first use.
func (c *Consumer) PublishEvery(bytes int) { c.step, c.publishAt = uint64(bytes), uint64(bytes) }

// next returns the first word of the next record, which is 0 if there is none.
func (c *Consumer) next() uint64 { return firstWord(line(c.records, c.offset)).Load() }

// idle does work that release would otherwise have to.
func (c *Consumer) idle() {
	if c.wide { // the next record's two lines then arrive together
		lines.Fetch(line(c.records, c.offset+lineSize))
	}
	if c.position >= c.zeroed+idleZeroMin {
		c.zeroConsumed(min(c.position, c.zeroed+idleZeroMax))
	}
}

// lend returns the record that begins with a word, unless that is a skip or corrupt.
func (c *Consumer) lend(word uint64) (h transport.Header, payload []byte, ok bool) {
	length := int(uint32(word) &^ noteFlag)
	at, size := place(length)
	if word>>32 != stamp(c.position) || size > len(c.records)-c.offset {
		return h, nil, false
	}
	from := c.offset + at
	c.lent = size
	return header(line(c.records, c.offset)), c.records[from : from+length : from+length], true
}

func header(first *[lineSize]byte) transport.Header {
	raceAcquire()
	return transport.Header{A: binary.LittleEndian.Uint64(first[8:]), B: binary.LittleEndian.Uint64(first[16:])}
}

// skip passes the end of the ring, and reports whether the word is an honest skip: one
// for a record that did not fit.
func (c *Consumer) skip(word uint64) bool {
	rest := len(c.records) - c.offset
	if _, largest := place(MaxPayload(len(c.records))); word != stamp(c.position)<<32|skipLength || rest >= largest {
		return false
	}
	c.lent = rest
	c.release()
	return true
}

func (c *Consumer) zeroConsumed(to uint64) {
	records, offset := c.records, c.zeroOffset
	for n := (to - c.zeroed) / lineSize; n > 0; n-- {
		binary.LittleEndian.PutUint64(records[offset:], 0)
		if offset += lineSize; offset == len(records) {
			offset = 0
		}
	}
	c.zeroed, c.zeroOffset = to, offset
}

// cacheable is how much of what arrives can hope to stay in the cache. A payload that
// more than this will follow is written past it.
const cacheable = 8 << 20

// extract is copy for the payload on loan. It zeroes the lines while they are at hand.
func (c *Consumer) extract(dst, payload []byte) int {
	n, past := len(payload), len(dst) > cacheable
	inRing := n > maxShort && n < c.lent && &payload[0] == &c.records[c.offset+longPayloadAt]
	switch {
	case inRing && n <= len(dst) && c.lent < c.leaveFrom:
	case past:
		return lines.CopyNonTemporal(dst, payload)
	default:
		return lines.Read(dst, payload)
	}
	whole := n &^ (lineSize - 1)
	lines.ReadAndZero(dst[:whole], payload[:whole], past)
	copy(dst[whole:], payload[whole:])
	c.zeroConsumed(c.position + longPayloadAt)
	c.zeroed += uint64(whole)
	if c.zeroOffset += whole; c.zeroOffset == len(c.records) {
		c.zeroOffset = 0
	}
	return n
}

// release passes the record on loan. It reports whether it is time to tell the producer
// of the room.
func (c *Consumer) release() (due bool) {
	size := c.lent
	if size >= c.leaveFrom {
		c.zeroConsumed(c.position)
	}
	c.position += uint64(size)
	if c.offset += size; c.offset == len(c.records) {
		c.offset = 0
	}
	if size >= c.leaveFrom {
		c.zeroed, c.zeroOffset = c.position, c.offset
	}
	c.lent, c.wide = 0, size == 2*lineSize && c.offset+lineSize < len(c.records)
	return c.position >= c.publishAt
}

func (c *Consumer) publish() {
	c.zeroConsumed(c.position)
	c.publishAt = c.position + c.step
	raceRelease()
	c.consumed.Store(c.position)
}
