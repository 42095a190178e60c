// Jacobi finds the steady temperature of a square plate whose top edge is held
// at 1 and whose other edges are held at 0:
//
//	gomca run -n 4 go run ./docs/examples/jacobi
//
// Each rank owns a strip of rows, and swaps its first and last with its
// neighbours before every step. Rank 0 prints one line, which is the same for
// any number of ranks.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math"
	"slices"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
)

const haloTag = 0

func main() {
	n := flag.Int("grid", 64, "points along each side, without the edges")
	tolerance := flag.Float64("tolerance", 1e-4, "stop when no point changes by more than this")
	flag.Parse()
	if *n < 1 || !(*tolerance > 0) {
		log.Fatal("-grid and -tolerance must be positive")
	}
	rank := func(ctx context.Context, c *comm.Comm) error { return run(ctx, c, *n, *tolerance) }
	if err := comm.Run(context.Background(), rank); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, c *comm.Comm, n int, tolerance float64) (err error) {
	s := newStrip(n, c.Rank(), c.Size())
	steps, change := 0, math.Inf(1)
	for ; change > tolerance; steps++ {
		if err = s.exchange(ctx, c); err != nil {
			return err
		}
		if change, err = comm.AllreduceValue(ctx, c, s.step(), comm.Max); err != nil {
			return err
		}
	}

	sum, err := comm.AllreduceValue(ctx, c, s.checksum(), comm.Sum)
	if err == nil && c.Rank() == 0 {
		fmt.Printf("grid %d: %d steps, last change %.6e, checksum %016x\n", n, steps, change, sum)
	}
	return err
}

// A strip is one rank's part of the plate. Its rows are 1 to rows; row 0 and
// row rows+1 are the halo, which is a neighbour's row or the plate's edge.
type strip struct {
	n, first, rows int // first counts the rows that lower ranks own
	now, next      []float64
}

// newStrip deals n rows out evenly. Ranks from n on get none.
func newStrip(n, rank, size int) *strip {
	start := func(rank int) int { return rank*(n/size) + min(rank, n%size) }
	s := &strip{n: n, first: start(rank), rows: start(rank+1) - start(rank)}
	s.now = make([]float64, (s.rows+2)*(n+2))
	if rank == 0 {
		for x := range n + 2 {
			s.now[x] = 1
		}
	}
	s.next = slices.Clone(s.now)
	return s
}

func (s *strip) row(y int) []float64 { return s.now[y*(s.n+2):][:s.n+2] }

// exchange fills the halo. Every transfer starts before any is waited for, so
// that neighbours cannot block each other.
func (s *strip) exchange(ctx context.Context, c *comm.Comm) error {
	var requests []comm.Request
	swap := func(peer, own, halo int) {
		requests = append(requests, comm.Irecv(ctx, c, peer, haloTag, s.row(halo)), comm.Isend(ctx, c, peer, haloTag, s.row(own)))
	}
	if s.rows > 0 && s.first > 0 {
		swap(c.Rank()-1, 1, 0)
	}
	if s.first+s.rows < s.n {
		swap(c.Rank()+1, s.rows, s.rows+1)
	}
	return comm.WaitAll(requests...)
}

// step sets each point to the mean of its neighbours, and returns the largest change.
func (s *strip) step() (change float64) {
	for y := 1; y <= s.rows; y++ {
		above, row, below := s.row(y-1), s.row(y), s.row(y+1)
		for x := 1; x <= s.n; x++ {
			mean := (above[x] + below[x] + row[x-1] + row[x+1]) / 4
			s.next[y*(s.n+2)+x] = mean
			change = max(change, math.Abs(mean-row[x]))
		}
	}
	s.now, s.next = s.next, s.now
	return change
}

// checksum weighs each point's bits by its place on the plate. Unlike a sum of
// floats, a sum of integers does not depend on how the rows were dealt out.
func (s *strip) checksum() (sum uint64) {
	for y := range s.rows {
		for x, value := range s.row(y + 1)[1 : s.n+1] {
			sum += math.Float64bits(value) * uint64(2*((s.first+y)*s.n+x)+1)
		}
	}
	return sum
}
