package lines

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

// Both slices lie in one buffer, so that they may overlap and a stray byte shows.
func TestCopiesAgreeWithTheBuiltIn(t *testing.T) {
	original := make([]byte, 4*longRead)
	source := rand.NewChaCha8([32]byte{})
	_, _ = source.Read(original)
	random := rand.New(source)
	span := func() (start, end int) {
		start = random.IntN(6)*4096 + random.IntN(130)
		return start, start + []int{0, longWrite - 64, 5000, longRead - 64, 2 * longRead}[random.IntN(5)] + random.IntN(130)
	}
	for name, f := range map[string]func(dst, src []byte) int{"Write": Write, "Read": Read, "CopyNonTemporal": CopyNonTemporal} {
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

func TestReadAndZero(t *testing.T) {
	plain := func(dst, src []byte) { ReadAndZero(dst, src, false) }
	nonTemporal := func(dst, src []byte) { ReadAndZero(dst, src, true) }
	onTheOtherKind := func(dst, src []byte) {
		SlowToReclaim = !SlowToReclaim
		plain(dst, src)
		SlowToReclaim = !SlowToReclaim
	}
	random := rand.NewChaCha8([32]byte{})
	for k, f := range []func(dst, src []byte){plain, nonTemporal, onTheOtherKind, readAndZero} {
		for _, n := range []int{0, lineSize, 5 * lineSize, longRead, longRead + lineSize} {
			for at := range lineSize { // every alignment
				src, dst := make([]byte, n+lineSize), make([]byte, n+lineSize)
				_, _ = random.Read(src)
				wantSrc, wantDst := bytes.Clone(src), bytes.Clone(dst)
				copy(wantDst[at:], src[:n])
				for i := 0; i < n; i += lineSize {
					clear(wantSrc[i : i+8])
				}
				f(dst[at:][:n], src[:n])
				if !bytes.Equal(dst, wantDst) || !bytes.Equal(src, wantSrc) {
					t.Fatalf("function %d is wrong for %d bytes to offset %d", k, n, at)
				}
			}
		}
	}
}
