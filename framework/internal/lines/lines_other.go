//go:build !amd64 || race

package lines

func copyLong(dst, src []byte) int { return copy(dst, src) }

// CopyPast is Copy here.
func CopyPast(dst, src []byte) int { return copy(dst, src) }

// Claim does nothing here.
func Claim(*[64]byte) {}
