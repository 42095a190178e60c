package shm

import (
	"encoding/binary"

	"github.com/gomca/gomca/framework/internal/lines"
)

// A Lane is the rings of a connection and its doorbell. Its methods are the
// shortest way for a frame: they do in one call, for the usual case, what Write,
// Read, Release and Ring do for any.
//
// Out and In are each nil while that direction does not use a ring.
type Lane struct {
	Out  *Producer
	In   *Consumer
	Bell *Doorbell
}

// The longest payloads of records of one line, and of two.
const (
	oneLine  = lineSize - shortPayloadAt
	twoLines = oneLine + lineSize
)

// Send publishes a frame. It reports false, having done nothing, if there is no
// ring, no room or no peer.
func (l *Lane) Send(h Header, payload []byte) bool {
	p := l.Out
	if p == nil || l.Bell.Gone() {
		return false
	}
	start, n, size := p.offset, len(payload), lineSize
	if n > oneLine {
		size = 2 * lineSize
	}
	if n > twoLines || start+size >= p.quickTo {
		if !p.Write(h, payload) {
			return false
		}
	} else {
		record, word := p.next(size, n)
		if n <= oneLine {
			putShort(record, payload)
		} else {
			copy(line(p.records, start+lineSize)[:], payload[oneLine:])
			*(*[oneLine]byte)(record[shortPayloadAt:]) = [oneLine]byte(payload)
		}
		putHeader(record, h)
		raceRelease()
		firstWord(record).Store(word)
	}
	l.Bell.Ring(Readable)
	return true
}

// Post is Send for a frame of one line in a stream of them, and also reports false
// for any other. It does not wait for its store to be seen, and so may miss a peer
// that is just arming. The caller owes another Ring, after an atomic operation that
// writes.
func (l *Lane) Post(h Header, payload []byte) bool {
	p := l.Out
	if p == nil || len(payload) > oneLine || p.offset+lineSize >= p.quickTo || l.Bell.Gone() {
		return false
	}
	record, word := p.next(lineSize, len(payload))
	putShort(record, payload)
	putHeader(record, h)
	raceRelease()
	lines.Publish(firstWord(record), word)
	l.Bell.Ring(Readable)
	return true
}

// next passes a record that ends before quickTo, and returns its first line and
// the word that will publish it.
func (p *Producer) next(size, length int) (record *[lineSize]byte, word uint64) {
	record, word = line(p.records, p.offset), stamp(p.position)<<32|uint64(length)
	p.offset, p.position, p.room = p.offset+size, p.position+uint64(size), p.room-size
	return record, word
}

func putShort(record *[lineSize]byte, payload []byte) {
	if len(payload) == 8 {
		*(*[8]byte)(record[shortPayloadAt:]) = [8]byte(payload)
	} else {
		copy(record[shortPayloadAt:], payload)
	}
}

func putHeader(record *[lineSize]byte, h Header) {
	binary.LittleEndian.PutUint64(record[8:], h.A)
	binary.LittleEndian.PutUint64(record[16:], h.B)
}

// Prepare is for a receiver that will probably answer, once In is ready. If the
// frame is short, it starts fetching the lines of as short an answer. Fetched any
// earlier, they would go back to the peer, who polls them. It must not run beside
// Send.
func (l *Lane) Prepare() {
	p, length := l.Out, uint32(firstWord(line(l.In.records, l.In.offset)).Load())
	if p == nil || length > twoLines {
		return
	}
	if lines.Claim(line(p.records, p.offset)); length > oneLine && p.offset+lineSize < len(p.records) {
		lines.Claim(line(p.records, p.offset+lineSize))
	}
}

// Receive copies the oldest frame into dst and releases it, if the first word of
// its header is a and it fits; it returns the length and the second word.
// Otherwise the length is -1 and the frame is left for Read. In must not be nil.
func (l *Lane) Receive(a uint64, dst []byte) (length int, b uint64) {
	c := l.In
	record := line(c.records, c.offset)
	word := firstWord(record).Load()
	n, size := int(uint32(word)), lineSize
	if n > oneLine {
		size = 2 * lineSize
	}
	if word>>32 != stamp(c.position) || n > twoLines || c.offset+size > len(c.records) {
		return l.receiveLong(a, dst)
	}
	raceAcquire()
	if binary.LittleEndian.Uint64(record[8:]) != a || n > len(dst) {
		return -1, 0
	}
	if n == 8 {
		*(*[8]byte)(dst) = [8]byte(record[shortPayloadAt:])
	} else {
		copy(dst, c.records[c.offset+shortPayloadAt:][:n])
	}
	b = binary.LittleEndian.Uint64(record[16:])
	if c.advance(size) {
		c.publish()
		l.Bell.Ring(Writable)
	}
	return n, b
}

func (l *Lane) receiveLong(a uint64, dst []byte) (length int, b uint64) {
	h, payload, ok, _ := l.In.Read()
	if !ok || h.A != a || len(payload) > len(dst) {
		return -1, 0
	}
	l.In.Take(dst, payload)
	if l.In.Release() {
		l.Bell.Ring(Writable)
	}
	return len(payload), h.B
}
