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
func Claim([]byte) {}

// Fetch does nothing here.
func Fetch(*[lineSize]byte) {}

// A Hint holds nothing here.
type Hint struct{}

// Sent does nothing here.
func (*Hint) Sent(*[lineSize]byte) {}

// Arrived does nothing here.
func (*Hint) Arrived() {}
