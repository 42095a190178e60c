package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestQuantile(t *testing.T) {
	samples := []float64{40, 10, 30, 20}
	for q, want := range map[float64]float64{0: 10, 0.25: 17.5, 0.5: 25, 1: 40} {
		require.InDelta(t, want, quantile(samples, q), 1e-9)
	}
	require.Equal(t, []float64{40, 10, 30, 20}, samples, "the order of the rounds must survive")
	require.InDelta(t, 7, quantile([]float64{7}, 0.25), 0)
}

func TestContenderThatSitsOutKeepsItsColumn(t *testing.T) {
	all := []series{{samples: []float64{40}}, {}, {samples: []float64{2000}}}
	r := summarize(benchCase{Name: "case"}, []string{"gomca", "ucx", "unpinned"}, all)
	var table strings.Builder
	rep := report{Contenders: []contenderInfo{{Name: "gomca"}, {Name: "ucx"}, {Name: "unpinned"}}, Cases: []result{r}}
	require.NoError(t, rep.writeTable(&table))
	require.Regexp(t, `case +40.0 ns +- +2.00 µs +1/50 +1/50`, table.String())
}

func TestSummarize(t *testing.T) {
	c := benchCase{Name: "case"}
	all := []series{
		{samples: []float64{90, 100, 9000, 110, 120}, path: "eager"},
		{samples: []float64{200, 200, 200, 200, 200}},
		{samples: []float64{125, 125, 9000, 125, 125}},
	}
	r := summarize(c, []string{"gomca", "sm", "ucx"}, all)
	require.Equal(t, "ucx", r.Fastest)
	require.InDelta(t, 0.8, r.Ratio, 1e-9)
	require.InDelta(t, 0.88, r.Paired, 1e-9)

	var table strings.Builder
	rep := report{Contenders: []contenderInfo{{Name: "gomca"}, {Name: "sm"}, {Name: "ucx"}}, Cases: []result{r}}
	require.NoError(t, rep.writeTable(&table))
	require.Regexp(t, `case +100 ns +200 ns +125 ns +0.80 +0.88 +unknown +eager`, table.String())

	alone := summarize(c, []string{"gomca"}, all[:1])
	require.Zero(t, alone.Ratio)
}
