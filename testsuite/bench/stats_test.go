package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMedian(t *testing.T) {
	samples := []float64{40, 10, 30, 20}
	require.InDelta(t, 25, median(samples), 0)
	require.InDelta(t, 30, median(samples[:3]), 0)
	require.Equal(t, []float64{40, 10, 30, 20}, samples, "the order of the rounds must survive")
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
	require.InDelta(t, 0.88, r.Ratio, 1e-9)
	require.InDelta(t, 0.88, r.Paired, 1e-9)

	var table strings.Builder
	rep := report{Contenders: []contenderInfo{{Name: "gomca"}, {Name: "sm"}, {Name: "ucx"}}, Cases: []result{r}}
	require.NoError(t, rep.writeTable(&table))
	require.Regexp(t, `case +110 ns +200 ns +125 ns +0.88 +0.88 +unknown +5 +eager`, table.String())

	alone := summarize(c, []string{"gomca"}, all[:1])
	require.Zero(t, alone.Ratio)
}
