package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLineTimesNameTheDistanceAndItsRange(t *testing.T) {
	require.Equal(t, "near: a cache line crosses in 20.0 ns to 30.0 ns", lineTimes{30, 20}.String())
	require.Equal(t, "far: a cache line crosses in 100 ns to 210 ns", lineTimes{100, 210}.String())
	require.Equal(t, "near in 1 of 3 samples, far in the others: a cache line crosses in 20.0 ns to 210 ns", lineTimes{200, 20, 210}.String())
	require.Equal(t, "unknown", lineTimes{}.distance())
}

func TestNearAndFarRoundsGetRowsOfTheirOwn(t *testing.T) {
	near, far, moved := lineTimes{30, 40}, lineTimes{300, 200}, lineTimes{30, 300}
	names := []string{"gomca", "absent", "ucx"}
	all := []series{{samples: []float64{10, 60, 10, 60, 1, 10, 60}}, {}, {samples: []float64{20, 30, 20, 30, 1, 20, 30}}}

	rows := summarizeByDistance(benchCase{limits: []string{"absent"}}, names, all, []lineTimes{near, far, near, far, moved, near, far})
	require.Len(t, rows, 2)
	for i, want := range []struct {
		distance string
		ratio    float64
	}{{"near", 0.5}, {"far", 2}} {
		require.Equal(t, want.distance, rows[i].Line.distance())
		require.InDelta(t, want.ratio, rows[i].Ratio, 1e-9)
		require.Len(t, rows[i].Timings[0].Samples, 3, "the round in which the cores moved counts for neither")
	}

	rows = summarizeByDistance(benchCase{}, names, all, []lineTimes{near, far, near, far, moved, moved, nil})
	require.Len(t, rows, 1)
	require.Equal(t, "both", rows[0].Line.distance())
	require.Len(t, rows[0].Timings[0].Samples, 7)
}
