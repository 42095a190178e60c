package lines

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

// Both slices lie in one buffer, so that they may overlap and a stray byte shows.
func TestCopiesAgreeWithTheBuiltIn(t *testing.T) {
	original := make([]byte, 10*Long)
	source := rand.NewChaCha8([32]byte{})
	_, _ = source.Read(original)
	random := rand.New(source)
	span := func() (start, end int) {
		start = random.IntN(6)*4096 + random.IntN(130)
		return start, start + random.IntN(3)*Long + random.IntN(130)
	}
	for name, f := range map[string]func(dst, src []byte) int{"Copy": Copy, "CopyPast": CopyPast} {
		for range 3000 {
			got, want := bytes.Clone(original), bytes.Clone(original)
			dst, dstEnd := span()
			src, srcEnd := span()
			if f(got[dst:dstEnd], got[src:srcEnd]) != copy(want[dst:dstEnd], want[src:srcEnd]) || !bytes.Equal(got, want) {
				t.Fatalf("%s from [%d:%d] to [%d:%d] differs from copy", name, src, srcEnd, dst, dstEnd)
			}
		}
	}
}
