//go:build linux

package main

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/docs/examples/internal/exampletest"
)

// serialChecksum solves the problem in one array, with no halo.
func serialChecksum() (sum uint64) {
	u := make([]float64, side*side*side)
	for n := range u {
		u[n] = float64(n % 101)
	}
	at := func(i, j, k int) float64 { return u[((i+side)%side*side+(j+side)%side)*side+(k+side)%side] }
	for range steps {
		next := make([]float64, len(u))
		for n := range next {
			i, j, k := n/side/side, n/side%side, n%side
			next[n] = (u[n] + at(i, j, k-1) + at(i, j, k+1) + at(i, j-1, k) + at(i, j+1, k) + at(i-1, j, k) + at(i+1, j, k)) / 7
		}
		u = next
	}
	for n, v := range u {
		sum += math.Float64bits(v) * uint64(2*n+1)
	}
	return sum
}

func TestSurvivorsGetTheSerialAnswer(t *testing.T) {
	stencil, checksum := exampletest.Build(t), serialChecksum()
	for _, c := range []struct {
		lost                     string
		ranks, survivors, status int
	}{{"-1", 8, 8, 0}, {"0", 4, 3, 137}, {"2", 5, 4, 137}} {
		stdout, _ := stencil.Launch(t, c.ranks, []string{"--keep-going"}, "-dir", t.TempDir(), "-lose", c.lost).Wait(c.status)
		require.Equal(t, fmt.Sprintf("checksum %016x after 40 steps, on %d of %d ranks\n", checksum, c.survivors, c.ranks), stdout)
	}
}
