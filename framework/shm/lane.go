package shm

import (
	"encoding/binary"

	"github.com/gomca/gomca/framework/internal/lines"
)

// A Lane is the rings of a connection and its doorbell. Its methods are the
// shortest way for a frame whose header has only its first word: they do in one
// call, for the usual case, what Write, Read, Release and Ring do for any.
//
// Out and In are each nil while that direction does not use a ring.
type Lane struct {
	Out  *Producer
	In   *Consumer
	Bell *Doorbell
}

// oneLine is the longest payload that shares a line with its header.
const oneLine = lineSize - shortPayloadAt

// Send publishes a frame with the header {a, 0}. It reports false, having done
// nothing, if there is no ring, no room or no peer.
func (l *Lane) Send(a uint64, payload []byte) bool {
	p := l.Out
	if p == nil || l.Bell.Gone() {
		return false
	}
	start, n := p.offset, len(payload)
	if next := start + lineSize; n > oneLine || next >= p.quickTo {
		if !p.Write(Header{A: a}, payload) {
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
		binary.LittleEndian.PutUint64(record[8:], a)
		binary.LittleEndian.PutUint64(record[16:], 0)
		raceRelease()
		firstWord(record).Store(word)
	}
	l.Bell.Ring(Readable)
	return true
}

// Prepare starts fetching the line that the next frame will begin on. Called as
// soon as a frame has arrived, it takes that wait out of the time to answer.
func (l *Lane) Prepare() {
	if p := l.Out; p != nil {
		lines.Claim(line(p.records, p.offset))
	}
}

// Receive copies the oldest frame into dst and releases it, if the first word of
// its header is a and it fits. Otherwise it returns -1 and leaves the frame for
// Read. In must not be nil.
func (l *Lane) Receive(a uint64, dst []byte) int {
	c := l.In
	record := line(c.records, c.offset)
	word := firstWord(record).Load()
	n := int(uint32(word))
	if word>>32 != stamp(c.position) || n > oneLine {
		return l.receiveLong(a, dst)
	}
	raceAcquire()
	if binary.LittleEndian.Uint64(record[8:]) != a || n > len(dst) {
		return -1
	}
	if n == 8 {
		*(*[8]byte)(dst) = [8]byte(record[shortPayloadAt:])
	} else {
		copy(dst, record[shortPayloadAt:shortPayloadAt+n])
	}
	if c.advance(lineSize) {
		c.publish()
		l.Bell.Ring(Writable)
	}
	return n
}

func (l *Lane) receiveLong(a uint64, dst []byte) int {
	h, payload, ok, _ := l.In.Read()
	if !ok || h.A != a || len(payload) > len(dst) {
		return -1
	}
	lines.Copy(dst, payload)
	if l.In.Release() {
		l.Bell.Ring(Writable)
	}
	return len(payload)
}
