package main

import (
	"errors"
	"fmt"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

const overPeer = "'s time over the fastest rival's (below 1 is ahead)"

// A curve is one line of a chart. Its X is the size's logarithm to base 2.
type curve struct {
	name   string
	points plotter.XYs
}

// addPoint extends the curve of that name, which it starts if need be.
func addPoint(curves []curve, name string, size int, y float64) []curve {
	point := plotter.XY{X: math.Log2(float64(size)), Y: y}
	for i := range curves {
		if curves[i].name == name {
			curves[i].points = append(curves[i].points, point)
			return curves
		}
	}
	return append(curves, curve{name, plotter.XYs{point}})
}

var variantNames = map[string]string{
	"": "untouched", "/touched": "touched", "/alloc": "Alloc memory", "/alloc/touched": "Alloc, touched",
}

// curves returns each contender's plain ping-pongs, and the subject's ratios in each variant. It keeps
// to the distance between the cores at which the run has the most results.
func (r *report) curves() (times, ratios []curve) {
	rows, usual := map[string]int{}, ""
	for _, c := range r.Cases {
		distance := c.Line.distance()
		rows[distance]++
		if rows[distance] > rows[usual] {
			usual = distance
		}
	}
	for _, c := range r.Cases {
		w := c.Workload
		if w.Op != protocol.PingPong || c.setting != "" || c.Fastest == "" || c.Line.distance() != usual {
			continue
		}
		ratios = addPoint(ratios, variantNames[variant(w)], w.Size, c.Ratio)
		if variant(w) == "" {
			for _, t := range c.Timings {
				times = addPoint(times, t.Contender, w.Size, t.Median)
			}
		}
	}
	return times, ratios
}

// writeChart draws the run in the format that the path's extension names. It draws by size if there
// are ping-pongs, and otherwise a bar for each case.
func (r *report) writeChart(path string) error {
	title := r.Contenders[0].Name + overPeer
	times, ratios := r.curves()
	if len(times) == 0 {
		return writeBars(path, title, r.Cases)
	}
	left, err := newPanel("Half a round trip, untouched", times)
	if err != nil {
		return err
	}
	left.Y.Scale, left.Y.Tick.Marker = plot.LogScale{}, plot.TickerFunc(timeTicks)
	left.Legend.Top, left.Legend.Left = true, true
	right, err := newPanel(title, ratios)
	if err != nil {
		return err
	}
	right.Add(plotter.NewFunction(func(float64) float64 { return 1 }))
	right.Y.Min, right.Y.Max, right.Legend.Left = 0, max(1.25, right.Y.Max), true
	return writePanels(path, 28*vg.Centimeter, 11*vg.Centimeter, left, right)
}

func writePanels(path string, width, height vg.Length, panels ...*plot.Plot) error {
	canvas, err := draw.NewFormattedCanvas(width, height, strings.TrimPrefix(filepath.Ext(path), "."))
	if err != nil {
		return fmt.Errorf("-chart: %w: name a file that ends in .svg or .png", err)
	}
	page := draw.New(canvas)
	page.SetColor(color.White)
	page.Fill(page.Path())
	const pad = 4 * vg.Millimeter
	tiles := draw.Tiles{Rows: 1, Cols: len(panels), PadX: 2 * pad, PadTop: pad, PadBottom: pad, PadLeft: pad, PadRight: 2 * pad}
	for i, panel := range panels {
		panel.Draw(tiles.At(page, i, 0))
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = canvas.WriteTo(file)
	return errors.Join(err, file.Close())
}

var gridColour = color.Gray{0xe0}

// pens differ in shape as well as in colour.
var pens = []struct {
	colour color.RGBA
	shape  draw.GlyphDrawer
}{
	{color.RGBA{0x00, 0x72, 0xb2, 0xff}, draw.CircleGlyph{}},
	{color.RGBA{0xd5, 0x5e, 0x00, 0xff}, draw.BoxGlyph{}},
	{color.RGBA{0x00, 0x9e, 0x73, 0xff}, draw.PyramidGlyph{}},
	{color.RGBA{0xcc, 0x79, 0xa7, 0xff}, draw.CrossGlyph{}},
	{color.RGBA{0x55, 0x55, 0x55, 0xff}, draw.RingGlyph{}},
}

func newPanel(title string, curves []curve) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.X.Tick.Marker = title, "message size", plot.TickerFunc(sizeTicks)
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = gridColour, gridColour
	p.Add(grid)
	for i, c := range curves {
		line, marks, err := plotter.NewLinePoints(c.points)
		if err != nil {
			return nil, err
		}
		pen := pens[i%len(pens)]
		line.Color, marks.Color, marks.Shape, marks.Radius = pen.colour, pen.colour, pen.shape, 2
		p.Add(line, marks)
		p.Legend.Add(c.name, line, marks)
	}
	return p, nil
}

func sizeTicks(from, to float64) (ticks []plot.Tick) {
	for log := max(0, int(math.Ceil(from))); float64(log) <= to; log++ {
		tick := plot.Tick{Value: float64(log)}
		if log%4 == 0 {
			tick.Label = formatSize(1 << log)
		}
		ticks = append(ticks, tick)
	}
	return ticks
}

func timeTicks(from, to float64) (ticks []plot.Tick) {
	for i, label := range []string{"10 ns", "100 ns", "1 µs", "10 µs", "100 µs", "1 ms", "10 ms", "100 ms"} {
		if ns := math.Pow10(i + 1); from <= ns && ns <= to {
			ticks = append(ticks, plot.Tick{Value: ns, Label: label})
		}
	}
	return ticks
}
