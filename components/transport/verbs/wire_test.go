//go:build verbs && linux

package verbs

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/components/internal/verbsdecl"
)

var sample = hello{
	Magic: helloMagic, Version: helloVersion, MTU: 3, Global: true, LID: 4, GID: [16]byte{5},
	Frames: 6, Initiator: 7, Target: 8, Sequence: 9, Slots: 10, MaxFrame: 0x1000,
}

func TestHelloLayout(t *testing.T) {
	want := [helloSize]byte{'V', 'E', 'R', 'B', 4: 1, 6: 3, 7: 1, 8: 4, 10: 5, 26: 6, 30: 7, 34: 8, 38: 9, 42: 10, 47: 0x10}
	require.Equal(t, want[:], sample.encode())
	for _, offset := range []int{0, 4, 6, 45, 49} {
		bad := want
		bad[offset] = 0xff
		_, err := parseHello(bad[:])
		require.Error(t, err, "offset %d", offset)
	}
}

func FuzzParseHello(f *testing.F) {
	f.Add(sample.encode())
	f.Fuzz(func(t *testing.T, b []byte) {
		if h, err := parseHello(b); err == nil {
			again, err := parseHello(h.encode())
			require.NoError(t, err)
			require.Equal(t, h, again)
			require.LessOrEqual(t, uint64(h.Slots)*uint64(h.MaxFrame), uint64(verbsdecl.MaxSlots*verbsdecl.MaxFrame))
		}
	})
}
