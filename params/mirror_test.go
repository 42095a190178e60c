package params

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestMirrorAcceptsWhatTheOriginalDoes(t *testing.T) {
	texts := []string{"-9", "-3", "0", "1", "0x10", "4k", "2MiB", "on", "50us", "1h", "B", "a, b", "x"}
	for _, original := range []Decl{
		Int("mirrored", 1, -3, 16, "help"), Int("mirrored", 1, 1, math.MaxInt, "help"),
		Size("mirrored", 4096, 1, 1<<20, "help"), Bool("mirrored", true, "help"),
		Duration("mirrored", time.Second, time.Microsecond, time.Minute, "help"),
		Enum("mirrored", "a", []string{"a", "b"}, "help"), List("mirrored", []string{"a"}, "help"), String("mirrored", "a", "help"),
	} {
		mirror, err := mirrorType(original.Describe())
		require.NoError(t, err)
		for _, text := range texts {
			set, err := Load(Isolated(), With("mirrored", text))
			require.NoError(t, err)
			require.Equal(t, original.check(set), mirror.check(set))
			if original.check(set) == nil {
				require.Equal(t, original.Value(set).Text, mirror.Get(set))
			}
		}
	}
}

func TestMirrorRefusesABadDescription(t *testing.T) {
	for _, d := range []Description{{Name: "Bad Name", Type: "bool"}, {Name: "a", Type: "float"}, {Name: "a", Type: "int", Range: "few"}} {
		_, err := Mirror(d)
		require.Error(t, err)
	}
}

func FuzzSpan(f *testing.F) {
	f.Add("1KiB to 4MiB")
	f.Add("0 or more")
	f.Fuzz(func(t *testing.T, text string) {
		if lo, hi, err := parseSpan(text, math.MaxInt, parseSize); err == nil {
			lo2, hi2, err := parseSpan(span(lo, hi, math.MaxInt, formatSize), math.MaxInt, parseSize)
			require.NoError(t, err)
			require.Equal(t, []int{lo, hi}, []int{lo2, hi2})
		}
	})
}
