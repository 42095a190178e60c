//go:build verbs && linux

package verbs

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/components/internal/verbsdecl"
)

var sample = hello{
	MTU: 3, Global: true, LID: 4, GID: [16]byte{5},
	Frames: 6, Initiator: 7, Target: 8, Sequence: 9, Slots: 10, MaxFrame: 0x1000,
}

func TestHelloLayout(t *testing.T) {
	want := [helloSize]byte{0: 3, 1: 1, 2: 4, 4: 5, 20: 6, 24: 7, 28: 8, 32: 9, 36: 10, 41: 0x10}
	require.Equal(t, want[:], sample.encode())
	for _, offset := range []int{0, 39, 43} {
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
