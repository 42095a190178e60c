//go:build linux

package main

import (
	"fmt"
	"math"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/docs/examples/internal/exampletest"
)

// serial solves the whole plate, sharing no code with the program, and returns
// the line that the program should print.
func serial(n int, tolerance float64) string {
	plate := func() [][]float64 {
		rows := make([][]float64, n+2)
		for y := range rows {
			rows[y] = make([]float64, n+2)
			rows[0][y] = 1
		}
		return rows
	}
	for old, now, steps := plate(), plate(), 1; ; old, now, steps = now, old, steps+1 {
		change, sum, weight := 0.0, uint64(0), uint64(1)
		for y := 1; y <= n; y++ {
			for x := 1; x <= n; x++ {
				now[y][x] = (old[y-1][x] + old[y+1][x] + old[y][x-1] + old[y][x+1]) / 4
				change = max(change, math.Abs(now[y][x]-old[y][x]))
				sum += math.Float64bits(now[y][x]) * weight
				weight += 2
			}
		}
		if change <= tolerance {
			return fmt.Sprintf("grid %d: %d steps, last change %.6e, checksum %016x\n", n, steps, change, sum)
		}
	}
}

func TestResultEqualsTheSerialOne(t *testing.T) {
	jacobi := exampletest.Build(t)
	t.Run("alone", func(t *testing.T) {
		stdout, _ := jacobi.Start(t, nil).Wait(0)
		require.Equal(t, serial(64, 1e-4), stdout)
	})
	// Even strips, uneven ones, one row each, and more ranks than rows.
	for _, job := range []struct{ ranks, grid int }{{2, 32}, {3, 32}, {4, 4}, {7, 5}} {
		t.Run(fmt.Sprintf("%d ranks, %d rows", job.ranks, job.grid), func(t *testing.T) {
			stdout, stderr := jacobi.Launch(t, job.ranks, nil, "-grid", strconv.Itoa(job.grid), "-tolerance", "1e-3").Wait(0)
			require.Equal(t, serial(job.grid, 1e-3), stdout)
			require.Empty(t, stderr)
		})
	}
}
