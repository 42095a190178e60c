// Nas runs two kernels of the NAS Parallel Benchmarks on a grid of ranks, and compares the
// results with the values that NASA has published:
//
//	gomca run -n 4 go run ./docs/examples/nas -kernel cg -class W
//
// CG estimates an eigenvalue of a sparse matrix by conjugate gradients. FT solves a diffusion
// equation with three-dimensional Fourier transforms. They follow the specification in
// "The NAS Parallel Benchmarks" (Bailey and others, report RNR-94-007). They are written to
// be read, so their times cannot be compared with those of other implementations.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
)

// A problem is a kernel at one size. Solve returns its result, or an error if that is not
// the published one.
type problem interface {
	solve(ctx context.Context, g *grid) (result string, err error)
}

var problems = map[string]problem{"cg S": cgS, "cg W": cgW, "ft S": ftS, "ft W": ftW}

func main() {
	kernel := flag.String("kernel", "cg", "cg or ft")
	class := flag.String("class", "S", "the size of the problem: S or W")
	flag.Parse()
	rank := func(ctx context.Context, c *comm.Comm) error { return run(ctx, c, *kernel+" "+*class) }
	if err := comm.Run(context.Background(), rank); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, c *comm.Comm, name string) error {
	p, ok := problems[name]
	if !ok {
		return fmt.Errorf("no problem %q: the kernels are cg and ft, and the classes S and W", name)
	}
	g, err := newGrid(ctx, c)
	if err != nil {
		return err
	}
	start := time.Now()
	result, err := p.solve(ctx, g)
	if err == nil && c.Rank() == 0 {
		fmt.Printf("%s on %d x %d ranks: %s, verified in %.4f s\n", name, g.column.Size(), g.row.Size(), result, time.Since(start).Seconds())
	}
	return err
}

// A grid lays the ranks out in rows. A rank's number in its row is its column, and the
// other way round.
type grid struct{ all, row, column *comm.Comm }

// newGrid makes the grid as nearly square as it can.
func newGrid(ctx context.Context, c *comm.Comm) (*grid, error) {
	width := 1
	for width*width < c.Size() || c.Size()%width != 0 {
		width++
	}
	row, err := c.Split(ctx, c.Rank()/width, c.Rank())
	if err != nil {
		return nil, err
	}
	column, err := c.Split(ctx, c.Rank()%width, c.Rank())
	return &grid{c, row, column}, err
}
