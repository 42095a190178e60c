package grid

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"reflect"

	"github.com/gomca/gomca/framework/comm"
)

// Exchange fills the halo of a row-major block from the neighbours' blocks, with its edges and corners.
// The block has size[i] elements in dimension i, and data has size[i]+2*width. T is any type with a size
// and no pointers. Exchange never changes the block itself, nor the cells past an edge of the grid that
// does not wrap round. Once it has seen its largest face it allocates nothing.
//
// All ranks make their calls on one grid in the same order, with the same T and width. Neighbours in one
// dimension have the same size in the others, as [Grid.Block] arranges. A call waits only for neighbours.
//
// A block that is thinner than width, in a dimension in which it has a neighbour, gives [ErrTooWide]. Other
// bad arguments give [comm.ErrMismatch]. The rank at fault gets the error, as does every rank whose halo
// depends on it, and later calls work. Any other error, such as a death or the end of ctx, breaks the grid
// on all ranks, whose calls then fail with [comm.ErrBroken]. After an error the halo is incomplete, and its
// contents are undefined.
func Exchange[T any](ctx context.Context, g *Grid, data []T, size []int, width int) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed.Load() {
		return fmt.Errorf("grid: Exchange: %w", comm.ErrClosed)
	}
	x := exchange[T]{g: g, data: data, size: size, width: width}
	x.fault = g.ownFault(x.check())
	for dim, neighbours := range g.neighbours {
		switch {
		case g.dims[dim] > 1:
			if err := x.swap(ctx, dim); err != nil {
				return fmt.Errorf("grid: Exchange in dimension %d: %w", dim, err)
			}
		case neighbours[low] != comm.ProcNull && x.fault.err == nil:
			x.wrap(dim)
		}
	}
	if x.fault.err != nil {
		return fmt.Errorf("grid: Exchange: %w", x.fault.err)
	}
	return nil
}

// An exchange is one call of Exchange.
type exchange[T any] struct {
	g     *Grid
	data  []T
	size  []int
	width int
	fault fault // the first; once it is set, data is neither read nor written
}

// check returns what is wrong with this rank's own arguments.
func (x *exchange[T]) check() error {
	if _, err := comm.AsSlice[T](nil); err != nil {
		return fmt.Errorf("%w: %w", comm.ErrMismatch, err)
	}
	if len(x.size) != len(x.g.dims) {
		return fmt.Errorf("%w: size has %d elements for a grid of %d dimensions", comm.ErrMismatch, len(x.size), len(x.g.dims))
	}
	if x.width < 0 {
		return fmt.Errorf("%w: the width %d is negative", comm.ErrMismatch, x.width)
	}
	want := 1.0 // exact for any length that a slice can have, and unlike an int it cannot wrap round
	for d, n := range x.size {
		if n < 0 {
			return fmt.Errorf("%w: size[%d] is %d", comm.ErrMismatch, d, n)
		}
		if n < x.width && x.g.neighbours[d] != [2]int{comm.ProcNull, comm.ProcNull} {
			return fmt.Errorf("%w: the width is %d, and rank %d has %d elements in dimension %d", ErrTooWide, x.width, x.g.comm.Rank(), n, d)
		}
		want = min(want*(float64(n)+2*float64(x.width)), math.MaxInt64)
	}
	if float64(len(x.data)) != want {
		return fmt.Errorf("%w: data has %d elements, and the block with its halo has %.0f", comm.ErrMismatch, len(x.data), want)
	}
	return nil
}

// wrap fills the halo in a dimension in which this rank is its own neighbour.
func (x *exchange[T]) wrap(dim int) {
	f := x.g.faces(dim, x.size, x.width)
	for side := range 2 {
		copyFace(x.data[f.halo[side]:], inBlock, x.data[f.border[1-side]:], inBlock, f.axes, f.run)
	}
}

// swap trades faces with the neighbours in one dimension.
//
// Whatever its arguments, a rank sends one message to each neighbour and takes one from each. One that
// knows of a fault sends a notice in place of its face, and drops what it receives. So nobody waits for it,
// the fault reaches each rank whose corners would have come this way, and no message is left for the next call.
//
// The error that swap returns is a failure of the messages themselves. The ranks are then out of step,
// so swap revokes the grid's communicator. It still waits for each request, to get the buffers back.
func (x *exchange[T]) swap(ctx context.Context, dim int) (failure error) {
	g, neighbours := x.g, x.g.neighbours[dim]
	var (
		f               faces
		in, out         [2][]T
		receives, sends [2]comm.Request
	)
	tag, elementSize := x.fault.tag, int(reflect.TypeFor[T]().Size())
	if x.fault.err == nil {
		f, tag = g.faces(dim, x.size, x.width), g.signature(reflect.TypeFor[T](), dim, x.size, x.width)
	}
	// In a ring of two, both neighbours are one rank. Its low face comes first, and is for the high halo.
	for _, side := range [...]int{high, low} {
		if neighbours[side] == comm.ProcNull {
			continue
		}
		if f.contiguous() {
			in[side], out[side] = x.data[f.halo[side]:][:f.length], x.data[f.border[side]:][:f.length]
		} else {
			in[side], out[side] = reserve[T](&g.inbox[side], f.length, elementSize), reserve[T](&g.outbox[side], f.length, elementSize)
		}
		receives[side] = g.comm.Irecv(ctx, neighbours[side], comm.AnyTag, bytesOf(in[side]))
	}
	for side, neighbour := range neighbours {
		if neighbour == comm.ProcNull {
			continue
		}
		if !f.contiguous() {
			copyFace(out[side], packed, x.data[f.border[side]:], inBlock, f.axes, f.run)
		}
		sends[side] = g.comm.Isend(ctx, neighbour, tag, bytesOf(out[side]))
	}

	fail := func(err error) {
		if failure == nil {
			failure = err
			g.comm.Revoke(err)
		}
	}
	for side, neighbour := range neighbours {
		if neighbour == comm.ProcNull {
			continue
		}
		status, err := receives[side].Wait()
		if err != nil && !errors.Is(err, comm.ErrTruncated) {
			fail(err)
		} else if x.fault.err == nil {
			x.fault = g.faultIn(status, dim, tag, f.length*elementSize)
		}
	}
	// Unpacking comes after this, since a neighbour may need this rank's help to take its faces.
	if err := comm.WaitAll(sends[:]...); err != nil {
		fail(err)
	}
	for side, neighbour := range neighbours {
		if neighbour != comm.ProcNull && !f.contiguous() && failure == nil && x.fault.err == nil {
			copyFace(x.data[f.halo[side]:], inBlock, in[side], packed, f.axes, f.run)
		}
	}
	return failure
}

// bytesOf is comm.AsBytes, except that it takes an empty slice of any type, even one that check refuses.
func bytesOf[T any](s []T) []byte {
	if len(s) == 0 {
		return nil
	}
	return comm.AsBytes(s)
}

// signature returns the tag of a face: a checksum of all that two neighbours in dim must agree on.
func (g *Grid) signature(element reflect.Type, dim int, size []int, width int) int {
	b := g.description[:0]
	b = append(b, element.String()...)
	b = binary.AppendVarint(b, int64(width))
	for d, n := range size {
		if d != dim {
			b = binary.AppendVarint(b, int64(n))
		}
	}
	g.description = b
	return int(crc32.ChecksumIEEE(b) % noticeBit)
}
