//go:build !amd64 || race

package lines

func writeLong(dst, src []byte) int { return copy(dst, src) }
func readLong(dst, src []byte) int  { return copy(dst, src) }

// ReadAndScrub copies whole lines, and zeroes the first word of each in src.
func ReadAndScrub(dst, src []byte) { readAndScrub(dst, src) }

// ReadPast is Read here.
func ReadPast(dst, src []byte) int { return copy(dst, src) }

// Claim does nothing here.
func Claim(*[lineSize]byte) {}
