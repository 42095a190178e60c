//go:build !race

package lines

import (
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/gomca/gomca/framework/internal/element"
)

const pageSize = 4096

// SlowToReclaim reports that even [Write] is several times slower into lines that
// another core has read than into lines that it has written. So it is on AMD's
// processors before Zen 5.
var SlowToReclaim = amdBeforeZen5()

func amdBeforeZen5() bool {
	const zen5Family = 0x1a
	const auth = 'A' | 'u'<<8 | 't'<<16 | 'h'<<24 // of "AuthenticAMD"
	if _, vendor := identify(0); vendor != auth {
		return false
	}
	version, _ := identify(1)
	return version>>8&0xf+version>>20&0xff < zen5Family
}

// apart reports whether the first n bytes of two slices have none in common.
func apart(a, b []byte, n int) bool {
	return element.Address(a)-element.Address(b) >= uintptr(n) && element.Address(b)-element.Address(a) >= uintptr(n)
}

func writeLong(dst, src []byte) int {
	n := min(len(dst), len(src))
	// Some Zen cores copy a string byte by byte if, within a page, its destination
	// lies just after its source.
	if after := (element.Address(dst) - element.Address(src)) % pageSize; n < longWrite || 0 < after && after < 32 || !apart(dst, src, n) {
		return copy(dst, src)
	}
	copyString(&dst[0], &src[0], n)
	return n
}

// readLong keeps to rising addresses, as the processor's prefetcher needs. The
// built-in copy starts with the last bytes.
func readLong(dst, src []byte) int {
	n := min(len(dst), len(src))
	if n >= longRead || n < longWrite || !cpu.X86.HasAVX2 || !apart(dst, src, n) {
		return writeLong(dst, src)
	}
	tail := n &^ (lineSize - 1)
	copyForward(&dst[0], &src[0], tail)
	if tail < n {
		copy(dst[tail:], src[tail:])
	}
	return n
}

// ReadAndZero copies whole lines, and zeroes the first word of each in src while it is
// at hand. The slices have one length and do not overlap. NonTemporal asks for dst to
// be written past the caches.
func ReadAndZero(dst, src []byte, nonTemporal bool) {
	switch n := len(src); {
	case n == 0 || !cpu.X86.HasAVX2:
		readAndZero(dst, src)
	case nonTemporal && element.Address(dst)%32 == 0:
		copyZeroingNonTemporal(&dst[:n][0], &src[0], n)
	case SlowToReclaim && n <= longRead:
		// Going up, the prefetcher would also read the lines that the other core
		// is to write next.
		copyZeroingDown(&dst[:n][0], &src[0], n)
	default:
		copyZeroing(&dst[:n][0], &src[0], n)
	}
}

// CopyNonTemporal is copy that writes past the caches, straight to memory.
func CopyNonTemporal(dst, src []byte) int {
	n := min(len(dst), len(src))
	if n < longWrite || !apart(dst, src, n) {
		return copy(dst, src)
	}
	head := int(-element.Address(dst) % lineSize)
	tail := n - (n-head)%lineSize
	copy(dst[:head], src)
	copyStreaming(&dst[head], &src[head], tail-head)
	copy(dst[tail:], src[tail:])
	return n
}

// A Hint is the line that a sender will write next. The sender and the receiver of a
// connection share it without a lock, because a stale or unmapped address does no harm.
type Hint struct {
	next       uintptr
	unanswered bool // nothing has arrived since the last call of Sent
}

// runAhead is how much a sender fetches in a run of frames. The prefetcher of a reader that
// follows closely has taken those lines away.
const runAhead = 3 * lineSize

// Sent records the next line. The peer is polling that one, so it is left alone for now.
func (h *Hint) Sent(next *[lineSize]byte) {
	h.next = uintptr(unsafe.Pointer(next))
	if h.unanswered {
		claim(h.next+lineSize, runAhead)
	}
	h.unanswered = true
}

// Arrived is called for each frame that arrives. An answer is likely, so its line starts
// to come while the frame is handled.
func (h *Hint) Arrived() {
	if h.unanswered {
		h.unanswered = false
		claim(h.next, lineSize)
	}
}

// Claim starts fetching whole lines for writing, and does not wait for them.
func Claim(mem []byte) { claim(element.Address(mem), len(mem)) }

// Fetch starts fetching a line for reading.
//
//go:noescape
func Fetch(line *[lineSize]byte)

// claim takes at least one line.
func claim(address uintptr, n int)

//go:noescape
func copyString(dst, src *byte, n int)

// copyForward takes one or more whole lines.
//
//go:noescape
func copyForward(dst, src *byte, n int)

// copyZeroing takes one or more whole lines.
//
//go:noescape
func copyZeroing(dst, src *byte, n int)

// copyZeroingDown is copyZeroing from the last line to the first.
//
//go:noescape
func copyZeroingDown(dst, src *byte, n int)

// copyZeroingNonTemporal takes one or more whole lines, aligned to 32 bytes at dst.
//
//go:noescape
func copyZeroingNonTemporal(dst, src *byte, n int)

// copyStreaming takes one or more whole lines, aligned at dst.
//
//go:noescape
func copyStreaming(dst, src *byte, n int)

// identify runs CPUID.
func identify(leaf uint32) (ax, bx uint32)
