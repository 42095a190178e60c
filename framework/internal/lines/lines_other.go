//go:build !amd64 || race

package lines

// SlowToReclaim is not known to hold here.
var SlowToReclaim bool

func writeLong(dst, src []byte) int { return copy(dst, src) }
func readLong(dst, src []byte) int  { return copy(dst, src) }

// ReadAndZero copies whole lines, and zeroes the first word of each in src.
func ReadAndZero(dst, src []byte, _ bool) { readAndZero(dst, src) }

// CopyNonTemporal is copy here.
func CopyNonTemporal(dst, src []byte) int { return copy(dst, src) }

// Claim does nothing here.
func Claim(*[lineSize]byte) {}

// ClaimFree fetches a line for writing, by zeroing its first byte.
func ClaimFree(line *[lineSize]byte) { line[0] = 0 }

// A Hint holds nothing here.
type Hint struct{}

// Set does nothing here.
func (*Hint) Set(*[lineSize]byte) {}

// Claim does nothing here.
func (*Hint) Claim() {}
