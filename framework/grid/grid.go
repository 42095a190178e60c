// Package grid arranges the ranks of a communicator in a Cartesian grid, shares an array among
// them in blocks, and fills the halo round each block from its neighbours.
//
//	g, err := grid.New(ctx, c, []int{0, 0}, []bool{true, false})
//	start, size := g.Block([]int{1000, 800})
//	data := make([]float64, (size[0]+2)*(size[1]+2))
//	err = grid.Exchange(ctx, g, data, size, 1)
//
// Ranks and arrays are both in row-major order: the last coordinate varies fastest. A grid keeps the
// ranks' numbers, but has a communicator of its own, so its messages never meet the program's.
package grid

import (
	"context"
	"fmt"
	"hash/fnv"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/comm"
)

// The two sides of a block in one dimension.
const (
	low = iota
	high
)

// A Grid is one rank's view of a Cartesian grid of ranks. It is safe for concurrent use.
type Grid struct {
	comm         *comm.Comm
	dims, coords []int
	periodic     []bool
	neighbours   [][2]int // by dimension and side
	closed       atomic.Bool

	// mu is held for a whole Exchange. It guards the memory below, which each one reuses.
	mu            sync.Mutex
	axes          []axis
	description   []byte
	outbox, inbox [2]buffer // by side
}

// New arranges all of c's ranks in a grid that has dims[i] of them in dimension i. It chooses each
// dimension that is 0, as near to equal as possible and the largest first. Dimension i wraps round if
// periodic[i] is true; if periodic is nil, none does.
//
// New is collective; see [comm.Comm.Barrier]. If the ranks' arguments differ or are invalid, every
// rank gets [comm.ErrMismatch]. A [comm.Comm.Revoke] of c reaches the grid.
func New(ctx context.Context, c *comm.Comm, dims []int, periodic []bool) (*Grid, error) {
	if periodic == nil {
		periodic = make([]bool, len(dims))
	}
	// The comparison comes first, so that all ranks reach the same verdict in the checks after it.
	if err := compareArguments(ctx, c, dims, periodic); err != nil {
		return nil, fmt.Errorf("grid: New: %w", err)
	}
	if len(periodic) != len(dims) {
		return nil, fmt.Errorf("grid: New: %w: dims has %d elements and periodic has %d", comm.ErrMismatch, len(dims), len(periodic))
	}
	chosen, err := chooseDims(dims, c.Size())
	if err != nil {
		return nil, fmt.Errorf("grid: New: %w: %w", comm.ErrMismatch, err)
	}
	own, err := c.Dup(ctx)
	if err != nil {
		return nil, fmt.Errorf("grid: New: %w", err)
	}

	g := &Grid{comm: own, dims: chosen, coords: make([]int, len(dims)), periodic: slices.Clone(periodic)}
	rest := c.Rank()
	for d, n := range slices.Backward(chosen) {
		g.coords[d], rest = rest%n, rest/n
	}
	for d := range chosen {
		down, up := make([]int, len(dims)), make([]int, len(dims))
		down[d], up[d] = -1, 1
		g.neighbours = append(g.neighbours, [2]int{low: g.Neighbour(down...), high: g.Neighbour(up...)})
	}
	return g, nil
}

// compareArguments fails on every rank unless all have given the same arguments. Their digests are
// equal if every bit that is set on one rank is set on all.
func compareArguments(ctx context.Context, c *comm.Comm, dims []int, periodic []bool) error {
	digest := fnv.New64a()
	fmt.Fprint(digest, dims, periodic)
	bits := []uint64{digest.Sum64(), ^digest.Sum64()}
	if err := comm.Allreduce(ctx, c, bits, bits, comm.Or); err != nil {
		return err
	}
	if bits[0]&bits[1] != 0 {
		return fmt.Errorf("%w: rank %d has dims %v and periodic %v, and another rank does not", comm.ErrMismatch, c.Rank(), dims, periodic)
	}
	return nil
}

// Dims returns the number of ranks in each dimension.
func (g *Grid) Dims() []int { return slices.Clone(g.dims) }

// Coords returns this rank's place in each dimension, from 0.
func (g *Grid) Coords() []int { return slices.Clone(g.coords) }

// Neighbour returns the rank that lies step[i] places from this one in each dimension i, or
// [comm.ProcNull] if that is past an edge that does not wrap round. The rank is one of the communicator
// given to [New]. Neighbour panics unless it has one step for each dimension.
func (g *Grid) Neighbour(step ...int) int {
	if len(step) != len(g.dims) {
		panic(fmt.Sprintf("grid: Neighbour has %d steps for a grid of %d dimensions", len(step), len(g.dims)))
	}
	rank := 0
	for d, n := range g.dims {
		if !g.periodic[d] && (step[d] < -g.coords[d] || step[d] >= n-g.coords[d]) {
			return comm.ProcNull
		}
		rank = rank*n + (g.coords[d]+step[d]%n+n)%n
	}
	return rank
}

// Block returns this rank's share of an array that has shape[i] elements in dimension i: the index of
// its first element, and its size. Sizes in one dimension differ by at most 1, and the larger come first.
// Block panics unless shape has one length for each dimension, and none is negative.
func (g *Grid) Block(shape []int) (start, size []int) {
	if len(shape) != len(g.dims) || slices.Min(shape) < 0 {
		panic(fmt.Sprintf("grid: Block of the shape %v: it needs %d lengths, none negative", shape, len(g.dims)))
	}
	start, size = make([]int, len(shape)), make([]int, len(shape))
	for d, length := range shape {
		each, extra := length/g.dims[d], length%g.dims[d]
		start[d], size[d] = g.coords[d]*each+min(g.coords[d], extra), each
		if g.coords[d] < extra {
			size[d]++
		}
	}
	return start, size
}

// Close closes the grid's communicator, as [comm.Comm.Close] does. A pending or later [Exchange] fails with
// [comm.ErrClosed]. The communicator given to [New] stays open.
func (g *Grid) Close() error {
	g.closed.Store(true)
	return g.comm.Close()
}
