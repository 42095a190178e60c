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

// oneLine is the longest payload that shares a line with its header.
const oneLine = lineSize - shortPayloadAt

// Send publishes a frame. It reports false, having done nothing, if there is no
// ring, no room or no peer.
func (l *Lane) Send(h Header, payload []byte) bool {
	p := l.Out
	if p == nil || l.Bell.Gone() {
		return false
	}
	start, n := p.offset, len(payload)
	if next := start + lineSize; n > oneLine || next >= p.quickTo {
		if !p.Write(h, payload) {
			return false
		}
	} else {
		record, word := line(p.records, start), stamp(p.position)<<32|uint64(n)
		p.offset, p.position, p.room = next, p.position+lineSize, p.room-lineSize
		if n == 8 {
			*(*[8]byte)(record[shortPayloadAt:]) = [8]byte(payload)
		} else {
			copy(record[shortPayloadAt:], payload)
		}
		binary.LittleEndian.PutUint64(record[8:], h.A)
		binary.LittleEndian.PutUint64(record[16:], h.B)
		raceRelease()
		firstWord(record).Store(word)
	}
	l.Bell.Ring(Readable)
	return true
}

// Prepare is for a receiver that will probably answer, once In is ready. If the
// frame is short it starts fetching the line of the answer, which would otherwise
// wait for that. Fetched any earlier, the line goes back to the peer, who polls it.
// It must not run beside Send.
func (l *Lane) Prepare() {
	if p := l.Out; p != nil && uint32(firstWord(line(l.In.records, l.In.offset)).Load()) <= oneLine {
		lines.Claim(line(p.records, p.offset))
	}
}

// Receive copies the oldest frame into dst and releases it, if the first word of
// its header is a and it fits; it returns the length and the second word.
// Otherwise the length is -1 and the frame is left for Read. In must not be nil.
func (l *Lane) Receive(a uint64, dst []byte) (length int, b uint64) {
	c := l.In
	record := line(c.records, c.offset)
	word := firstWord(record).Load()
	n := int(uint32(word))
	if word>>32 != stamp(c.position) || n > oneLine {
		return l.receiveLong(a, dst)
	}
	raceAcquire()
	if binary.LittleEndian.Uint64(record[8:]) != a || n > len(dst) {
		return -1, 0
	}
	if n == 8 {
		*(*[8]byte)(dst) = [8]byte(record[shortPayloadAt:])
	} else {
		copy(dst, record[shortPayloadAt:shortPayloadAt+n])
	}
	b = binary.LittleEndian.Uint64(record[16:])
	if c.advance(lineSize) {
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
	l.In.take(dst, payload)
	if l.In.Release() {
		l.Bell.Ring(Writable)
	}
	return len(payload), h.B
}
