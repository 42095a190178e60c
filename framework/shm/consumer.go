package shm

import (
	"encoding/binary"
	"errors"
	"math"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/internal/raceedge"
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
	lastSize  int    // of the record that was last released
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

// idle uses an empty poll for work that would otherwise delay a frame: it fetches the second line
// of the next record, and zeroes some of the lines that publish would have to.
func (c *Consumer) idle() {
	// After a record of two lines another is likely, and both its lines then arrive together.
	if c.lastSize == 2*lineSize && c.offset+lineSize < len(c.records) {
		lines.Fetch(line(c.records, c.offset+lineSize))
	}
	if c.position >= c.zeroed+idleZeroMin {
		c.zeroConsumed(min(c.position, c.zeroed+idleZeroMax))
	}
}

// lend puts the next record on loan and returns its payload. Word is the record's first, as next
// read it: the peer may have changed it since, so it is not read again. Lend reports false if the
// stamp is wrong or the record would pass the end of the ring, as a skip's length always does.
func (c *Consumer) lend(word uint64) (payload []byte, ok bool) {
	length := int(uint32(word) &^ noteFlag)
	at, size := place(length)
	if word>>32 != stamp(c.position) || size > len(c.records)-c.offset {
		return nil, false
	}
	c.lent = size
	return c.records[c.offset+at:][:length:length], true
}

func header(first *[lineSize]byte) transport.Header {
	raceedge.Acquire()
	return transport.Header{A: binary.LittleEndian.Uint64(first[8:]), B: binary.LittleEndian.Uint64(first[16:])}
}

// skip passes the end of the ring. It returns [ErrCorrupt] unless the word is an honest skip: one
// for a record that did not fit.
func (c *Consumer) skip(word uint64) error {
	rest := len(c.records) - c.offset
	if _, largest := place(MaxPayload(len(c.records))); word != stamp(c.position)<<32|skipLength || rest >= largest {
		return ErrCorrupt
	}
	c.lent = rest
	c.release()
	return nil
}

// zeroConsumed zeroes the first word of each line up to a position, from where it last stopped.
func (c *Consumer) zeroConsumed(to uint64) {
	records, offset := c.records, c.zeroOffset
	for n := (to - c.zeroed) / lineSize; n > 0; n-- {
		binary.LittleEndian.PutUint64(records[offset:], 0)
		offset = wrap(records, offset+lineSize)
	}
	c.zeroed, c.zeroOffset = to, offset
}

// cacheable is how much of what arrives can hope to stay in the cache. A payload that
// more than this will follow is written past it.
const cacheable = 8 << 20

// extract is copy for the payload on loan.
//
// The lines of most records must be zeroed before they go back to the producer, and that is
// cheapest while the copy has them at hand. So extract does both in one pass, where it can: the
// payload must be a long one that lies in the ring (a note's lies elsewhere), dst must take all of
// it, and its record must not be one whose lines are left as they are.
func (c *Consumer) extract(dst, payload []byte) int {
	n, pastCache := len(payload), len(dst) > cacheable
	inRing := n > maxShort && n < c.lent && &payload[0] == &c.records[c.offset+longPayloadAt]
	if zeroing := inRing && n <= len(dst) && c.lent < c.leaveFrom; !zeroing {
		if pastCache {
			return lines.CopyNonTemporal(dst, payload)
		}
		return lines.Read(dst, payload)
	}
	whole := n &^ (lineSize - 1)
	lines.ReadAndZero(dst[:whole], payload[:whole], pastCache)
	copy(dst[whole:], payload[whole:])
	// Zero what comes before the payload, so that all up to its last whole line counts as zeroed.
	c.zeroConsumed(c.position + longPayloadAt)
	c.zeroed += uint64(whole)
	c.zeroOffset = wrap(c.records, c.zeroOffset+whole)
	return n
}

// release passes the record on loan. The lines of a bulk record count as zeroed without being so,
// since the producer sees to them on its next lap.
func (c *Consumer) release() {
	size := c.lent
	position, offset := c.position+uint64(size), wrap(c.records, c.offset+size)
	if size >= c.leaveFrom {
		c.zeroConsumed(c.position)
		c.zeroed, c.zeroOffset = position, offset
	}
	c.position, c.offset, c.lent, c.lastSize = position, offset, 0, size
}

// publish gives the released lines back to the producer, with their first words zeroed.
func (c *Consumer) publish() {
	c.zeroConsumed(c.position)
	c.publishAt = c.position + c.step
	raceedge.Release()
	c.consumed.Store(c.position)
}
