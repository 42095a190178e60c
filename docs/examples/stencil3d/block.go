package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"os"
	"path/filepath"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/grid"
)

// A block is one rank's share of the cube, with a halo one cell wide.
type block struct {
	grid        *grid.Grid
	start, size []int
	cells, next []float64
}

// open forms a grid of c's ranks, and gives the block the values that it had at a step.
func (b *block) open(ctx context.Context, c *comm.Comm, step int) (err error) {
	if b.grid, err = grid.New(ctx, c, []int{0, 0, 0}, []bool{true, true, true}); err != nil {
		return err
	}
	b.start, b.size = b.grid.Block([]int{side, side, side})
	n := (b.size[0] + 2) * (b.size[1] + 2) * (b.size[2] + 2)
	b.cells, b.next = make([]float64, n), make([]float64, n)
	if step > 0 {
		return b.checkpoint(step, (*os.File).ReadAt)
	}
	for local, global := range b.rows() {
		for k := range b.size[2] {
			b.cells[local+k] = float64((global + k) % 101)
		}
	}
	return nil
}

func (b *block) close() {
	if b.grid != nil {
		_ = b.grid.Close() // it is broken already
	}
	*b = block{}
}

// rows yields the index at which each row of the block begins, in cells and in the whole cube.
func (b *block) rows() iter.Seq2[int, int] {
	return func(yield func(local, global int) bool) {
		for i := range b.size[0] {
			for j := range b.size[1] {
				local := ((i+1)*(b.size[1]+2)+j+1)*(b.size[2]+2) + 1
				if !yield(local, ((b.start[0]+i)*side+b.start[1]+j)*side+b.start[2]) {
					return
				}
			}
		}
	}
}

// step makes each cell the mean of itself and its six neighbours.
func (b *block) step(ctx context.Context) error {
	if err := grid.Exchange(ctx, b.grid, b.cells, b.size, 1); err != nil {
		return err
	}
	u, row, plane := b.cells, b.size[2]+2, (b.size[1]+2)*(b.size[2]+2)
	for local := range b.rows() {
		for i := local; i < local+b.size[2]; i++ {
			b.next[i] = (u[i] + u[i-1] + u[i+1] + u[i-row] + u[i+row] + u[i-plane] + u[i+plane]) / 7
		}
	}
	b.cells, b.next = b.next, b.cells
	return nil
}

// checkpoint reads or writes the block's rows in a step's checkpoint. That holds the whole cube, so any
// grid can read it. Two files take turns, so the last agreed one is whole while the next is written.
func (b *block) checkpoint(step int, transfer func(*os.File, []byte, int64) (int, error)) (err error) {
	f, err := os.OpenFile(filepath.Join(*dir, fmt.Sprint("checkpoint", step/interval%2)), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	for local, global := range b.rows() {
		if _, err := transfer(f, comm.AsBytes(b.cells[local:][:b.size[2]]), 8*int64(global)); err != nil {
			return err
		}
	}
	return nil
}

// checksum adds integers, so the sum over all blocks does not depend on how the cube is cut.
func (b *block) checksum() (sum uint64) {
	for local, global := range b.rows() {
		for k := range b.size[2] {
			sum += math.Float64bits(b.cells[local+k]) * uint64(2*(global+k)+1)
		}
	}
	return sum
}
