package grid

import (
	"slices"

	"github.com/gomca/gomca/framework/comm"
)

// A layout is a way in which a face lies in memory.
type layout int

const (
	inBlock layout = iota // in the caller's data
	packed                // with no gaps, as in a message
)

// An axis is one of the nested loops that visit a face's runs.
type axis struct {
	count  int
	stride [2]int // in elements, by layout
}

// faces describes the four slabs that an exchange in one dimension touches: on each side, the block's
// outermost cells and the halo beyond them. All have the same shape, made of runs of adjacent elements.
type faces struct {
	border, halo [2]int // the index of each slab's first element, by side
	length, run  int    // the elements in one slab, and in each of its runs
	axes         []axis // the innermost first; a contiguous face has none
}

// faces returns those of dimension dim. In every other dimension they span the block, and its halo on
// each side that has a neighbour. So what one dimension's exchange brings is passed on by the next, which
// fills edges and corners, while cells past an edge of the grid are never touched.
func (g *Grid) faces(dim int, size []int, width int) faces {
	f := faces{length: 1, run: 1, axes: g.axes[:0]}
	origin, stride, dimStride := 0, 1, 0
	for d, n := range slices.Backward(size) {
		first, count := width, n
		if g.neighbours[d][low] != comm.ProcNull {
			first, count = 0, count+width
		}
		if g.neighbours[d][high] != comm.ProcNull {
			count += width
		}
		if d == dim {
			first, count, dimStride = 0, width, stride
		}
		switch {
		case count == 1:
		case len(f.axes) == 0 && f.run == stride:
			f.run *= count
		default:
			f.axes = append(f.axes, axis{count, [2]int{inBlock: stride, packed: f.length}})
		}
		origin += first * stride
		f.length *= count
		stride *= n + 2*width
	}
	g.axes = f.axes
	if f.length == 0 {
		return faces{}
	}
	f.halo = [2]int{low: origin, high: origin + (width+size[dim])*dimStride}
	f.border = [2]int{low: origin + width*dimStride, high: origin + size[dim]*dimStride}
	return f
}

func (f *faces) contiguous() bool { return len(f.axes) == 0 }

// shortRun is the longest run that a loop of assignments copies faster than a call of copy does.
const shortRun = 4

// copyFace copies the face that begins at src[0] to the one that begins at dst[0].
func copyFace[T any](dst []T, to layout, src []T, from layout, axes []axis, run int) {
	if len(axes) == 0 {
		copy(dst[:run], src)
		return
	}
	outer, inner := axes[len(axes)-1], axes[:len(axes)-1]
	dstStride, srcStride := outer.stride[to], outer.stride[from]
	switch {
	case len(inner) > 0:
		for i := range outer.count {
			copyFace(dst[i*dstStride:], to, src[i*srcStride:], from, inner, run)
		}
	case run <= shortRun:
		for k := range run {
			copyStrided(dst[k:], dstStride, src[k:], srcStride, outer.count)
		}
	default:
		for i := range outer.count {
			copy(dst[i*dstStride:][:run], src[i*srcStride:])
		}
	}
}

func copyStrided[T any](dst []T, dstStride int, src []T, srcStride, count int) {
	for d, s := 0, 0; count > 0; count-- {
		dst[d] = src[s]
		d, s = d+dstStride, s+srcStride
	}
}

// A buffer holds one packed face. It only grows, and its words align it for any type.
type buffer []uint64

// reserve returns n elements of b's memory. T has been checked, and has elementSize bytes.
func reserve[T any](b *buffer, n, elementSize int) []T {
	if words := (n*elementSize + 7) / 8; words > len(*b) {
		*b = make(buffer, words)
	}
	elements, _ := comm.AsSlice[T](comm.AsBytes(*b)[:n*elementSize]) // whole and aligned, so it cannot fail
	return elements
}
