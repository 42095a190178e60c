package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/plot/plotter"
)

func TestChartShowsTimesAndRatios(t *testing.T) {
	rep := report{Contenders: []contenderInfo{{Name: "gomca"}, {Name: "sm"}, {Name: "copy"}}}
	require.ErrorContains(t, rep.writeChart("unused.svg"), "needs a peer")
	for _, c := range pingPongs([]int{8, kib}) {
		c.limits = []string{"copy"}
		all := []series{{samples: []float64{100}}, {samples: []float64{float64(100 * c.Workload.Size)}}, {samples: []float64{1}}}
		rep.Cases = append(rep.Cases, summarize(c, []string{"gomca", "sm", "copy"}, all))
	}
	times, ratios := rep.curves()
	require.Equal(t, curve{"sm", plotter.XYs{{X: 3, Y: 800}, {X: 10, Y: 102400}}}, times[1])
	require.Len(t, ratios, 4)
	require.Equal(t, curve{"touched", plotter.XYs{{X: 3, Y: 1.0 / 8}, {X: 10, Y: 1.0 / 1024}}}, ratios[1], "a limit is no peer")

	path := filepath.Join(t.TempDir(), "chart.svg")
	require.NoError(t, rep.writeChart(path))
	svg, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Contains(t, string(svg), "Alloc, touched")
	require.ErrorContains(t, rep.writeChart(path+".doc"), ".svg or .png")
}

func TestChartHasABarForEachPattern(t *testing.T) {
	rep := report{Contenders: []contenderInfo{{Name: "gomca"}, {Name: "sm"}}}
	for _, c := range patternCases([]int{8}) {
		rep.Cases = append(rep.Cases, summarize(c, []string{"gomca", "sm"}, []series{{samples: []float64{100}}, {samples: []float64{200}}}))
	}
	path := filepath.Join(t.TempDir(), "chart.svg")
	require.NoError(t, rep.writeChart(path))
	svg, err := os.ReadFile(path)
	require.NoError(t, err)
	for _, c := range rep.Cases {
		require.Contains(t, string(svg), c.Name)
	}
}

func TestChartOfSavedRunsHasTheChosenCases(t *testing.T) {
	dir := t.TempDir()
	args := []string{"-cases", "wanted", filepath.Join(dir, "chart.svg")}
	for _, suite := range []string{"first", "second"} {
		rep := report{Suite: suite}
		for _, name := range []string{"wanted", "other"} {
			all := []series{{samples: []float64{100}}, {samples: []float64{400}}}
			rep.Cases = append(rep.Cases, summarize(benchCase{Name: name}, []string{"gomca", "sm"}, all))
		}
		args = append(args, filepath.Join(dir, suite+".json"))
		require.NoError(t, rep.writeJSON(args[len(args)-1]))
	}
	require.NoError(t, chartSaved(args, t.Output()))
	svg, err := os.ReadFile(args[2])
	require.NoError(t, err)
	require.Contains(t, string(svg), "first/wanted")
	require.Contains(t, string(svg), "second/wanted")
	require.Contains(t, string(svg), "1/4")
	require.NotContains(t, string(svg), "other")
}
