package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/grid"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// maxHaloSide bounds a block to about a gigabyte.
const maxHaloSide = 512

func (r *runner) haloTrial(ctx context.Context, c protocol.Command) (trial, error) {
	if c.Size > maxHaloSide || c.Window > 3 {
		return trial{}, fmt.Errorf("halo needs a side of at most %d cells, and a dimension from 1 to 3", maxHaloSide)
	}
	dims, size, n := []int{1, 1, 1}, []int{c.Size, c.Size, c.Size}, c.Size+2
	dims[c.Window-1] = r.comm.Size()
	g, err := grid.New(ctx, r.comm, dims, []bool{true, true, true})
	if err != nil {
		return trial{}, err
	}
	coords, cells := g.Coords(), make([]float64, n*n*n)
	// want returns a cell's value, which follows from its place in the whole array, and whether it is in the halo.
	want := func(i int) (value float64, halo bool) {
		index := 0
		for d, local := range [...]int{i / n / n, i / n % n, i % n} {
			whole := dims[d] * c.Size
			index = index*whole + (coords[d]*c.Size+local-1+whole)%whole
			halo = halo || local == 0 || local == n-1
		}
		return float64(c.Seed) + float64(index), halo
	}
	return trial{
		run: func(iters int) (err error) {
			for i := 0; i < iters && err == nil; i++ {
				err = grid.Exchange(ctx, g, cells, size, 1)
			}
			return err
		},
		refresh: func() {
			for i := range cells {
				value, halo := want(i)
				cells[i] = value
				if halo {
					cells[i] = -1
				}
			}
		},
		check: func() error {
			for i, got := range cells {
				if value, _ := want(i); got != value {
					return errors.New("a cell is wrong after a halo exchange")
				}
			}
			return nil
		},
		close: g.Close,
	}, nil
}
