package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
)

const chartUsage = "go run . chart [-cases regexp] chart.png results.json..."

// chartSaved draws the cases of earlier runs, from the files that -json wrote.
func chartSaved(args []string, usage io.Writer) error {
	flags := flag.NewFlagSet("chart", flag.ContinueOnError)
	flags.SetOutput(usage)
	pattern := flags.String("cases", "", "draw only the cases whose names, as suite/case, match this `regexp`")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() < 2 {
		return fmt.Errorf("usage: %s", chartUsage)
	}
	wanted, err := regexp.Compile(*pattern)
	if err != nil {
		return fmt.Errorf("-cases: %w", err)
	}
	var results []result
	for _, path := range flags.Args()[1:] {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		var saved report
		if err := json.Unmarshal(data, &saved); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		for _, c := range saved.Cases {
			c.Name = saved.Suite + "/" + c.Name
			if wanted.MatchString(c.Name) {
				results = append(results, c)
			}
		}
	}
	return writeBars(flags.Arg(0), "gomca"+overPeer, results)
}

// writeBars draws a bar for each result that has a ratio. The scale is logarithmic, so that twice as
// fast and twice as slow are bars of one length.
func writeBars(path, title string, results []result) error {
	var names []string
	var ahead, behind plotter.Values
	for _, c := range slices.Backward(results) {
		if c.Fastest != "" {
			names = append(names, c.Name+", "+c.Line.distance())
			ahead, behind = append(ahead, min(0, math.Log2(c.Ratio))), append(behind, max(0, math.Log2(c.Ratio)))
		}
	}
	if len(names) == 0 {
		return errors.New("a chart needs a peer to compare with, in at least one case")
	}
	p := plot.New()
	p.Title.Text, p.X.Tick.Marker = title, plot.TickerFunc(ratioTicks)
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = gridColour, nil
	p.Add(grid)
	for i, values := range []plotter.Values{ahead, behind} {
		bars, err := plotter.NewBarChart(values, 10)
		if err != nil {
			return err
		}
		bars.Horizontal, bars.Color, bars.LineStyle.Width = true, pens[i].colour, 0
		p.Add(bars)
	}
	p.X.Min, p.X.Max = math.Floor(p.X.Min), math.Ceil(p.X.Max)
	p.NominalY(names...)
	return writePanels(path, 22*vg.Centimeter, vg.Length(len(names)+5)*vg.Centimeter/2, p)
}

func ratioTicks(from, to float64) (ticks []plot.Tick) {
	for log := math.Ceil(from); log <= to; log++ {
		label := fmt.Sprint(math.Exp2(math.Abs(log)))
		if log < 0 {
			label = "1/" + label
		}
		ticks = append(ticks, plot.Tick{Value: log, Label: label})
	}
	return ticks
}
