package shm

// A ring is a control block followed by its capacity in records:
//
//	0          8                128
//	+----------+-----------------+----------+----------+-- ... --+
//	| consumed |     unused      |  record  |  record  |         |
//	+----------+-----------------+----------+----------+-- ... --+
//
// Consumed counts the bytes that the consumer has given back since the
// start. Records begin on cache lines and never wrap:
//
//	0        4        8          16         24                  64
//	+--------+--------+----------+----------+-------------------+----- ...
//	| length | stamp  | header A | header B | short payload ... | long payload
//	+--------+--------+----------+----------+-------------------+----- ...
//
// Length and stamp are one little-endian word, stored last: that store
// publishes the record. The stamp names the record's position in the stream. A
// length of skipLength sends the consumer back to the start, and noteFlag in any
// other marks a note.
//
// Old bytes must never pass for a record, so the line after the newest record
// always begins with a zero word. Mostly the consumer sees to that: before it
// gives lines back it zeroes the first word of each. So a short message touches
// one line only. A line that the consumer has written is also faster for the
// producer to write again than one that it has merely read. The lines of a bulk
// record may be left as they are, since some processors overwrite them fastest so.
// On the next lap the producer zeroes those that it needs.
//
// A ring has no magic number of its own. The handshake that shares the memory
// states [RingVersion].
const (
	// RingVersion numbers the layout of rings.
	RingVersion = 2

	lineSize    = 64
	controlSize = 128 // two lines, since processors fetch them in pairs

	shortPayloadAt = 24
	longPayloadAt  = lineSize
	// maxShort is the longest payload that follows its header at once. Longer
	// ones start on a line of their own, where they are copied faster.
	maxShort = 4*lineSize - shortPayloadAt
	// minBulk is the size from which a record, or a skip, is a bulk one.
	minBulk = 12 << 10

	skipLength = 1<<32 - 1
	noteFlag   = 1 << 31

	minCapacity = 16 * lineSize
	maxCapacity = 1 << 30
)

// RingSize returns the memory that a ring needs for a capacity, which is a
// multiple of 64 from 1 KiB to 1 GiB.
func RingSize(capacity int) int { return controlSize + capacity }

// MaxPayload returns the longest payload that a ring of this capacity takes.
func MaxPayload(capacity int) int { return capacity / 4 }

// stamp is never zero, which is what fresh and zeroed lines hold.
func stamp(position uint64) uint64 { return uint64(uint32(position/lineSize) | 1<<31) }

// place returns where a payload starts in its record, and the record's size.
func place(length int) (at, size int) {
	at = shortPayloadAt
	if length > maxShort {
		at = longPayloadAt
	}
	return at, RoundUp(at+length, lineSize)
}

// wrap returns the offset that follows a record which ends at an offset.
func wrap(records []byte, end int) int {
	if end == len(records) {
		return 0
	}
	return end
}

func splitRing(mem []byte) (control, records []byte) {
	capacity := len(mem) - controlSize
	if capacity < minCapacity || capacity > maxCapacity || capacity%lineSize != 0 {
		panic("shm: ring memory must be RingSize of a multiple of 64 from 1 KiB to 1 GiB")
	}
	return mem[:controlSize], mem[controlSize:len(mem):len(mem)]
}
