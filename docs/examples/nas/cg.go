package main

import (
	"context"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/gomca/gomca/framework/comm"
)

// A cg is one size of the kernel CG. Zeta is the published result.
type cg struct {
	n, nonzeros int
	shift, zeta float64
}

var (
	cgS = cg{n: 1400, nonzeros: 7, shift: 10, zeta: 8.5971775078648}
	cgW = cg{n: 7000, nonzeros: 8, shift: 12, zeta: 10.362595087124}
)

// A span is a range of indexes.
type span struct{ start, end int }

// share returns the part of n indexes that belongs to one rank of c.
func share(n, rank int, c *comm.Comm) span {
	return span{n * rank / c.Size(), n * (rank + 1) / c.Size()}
}

func (s span) has(i int) bool { return s.start <= i && i < s.end }

// overlap returns the part of s that lies within other, counted from the start of s.
func (s span) overlap(other span) span {
	clamp := func(i int) int { return min(max(i, s.start), s.end) - s.start }
	return span{clamp(other.start), clamp(other.end)}
}

// An entry is one nonzero element of a sparse vector, or of a row of the matrix.
type entry struct {
	index int
	value float64
}

// A block is one rank's rectangle of the matrix. Of each vector, the rank holds the elements
// that match its columns.
type block struct {
	*grid
	rows, columns span
	entries       [][]entry // for each row
	product       []float64 // for each row, its entries times a vector
	counts        []int     // how much of a product each rank in our column of the grid supplies
}

// newBlock builds the matrix as a weighted sum of the outer products of sparse random vectors.
func (p cg) newBlock(g *grid) *block {
	const condition = 0.1
	b := &block{grid: g, rows: share(p.n, g.column.Rank(), g.column), columns: share(p.n, g.row.Rank(), g.row)}
	b.entries, b.product = make([][]entry, b.rows.end-b.rows.start), make([]float64, b.rows.end-b.rows.start)
	for rank := range g.column.Size() {
		part := share(p.n, rank, g.column).overlap(b.columns)
		b.counts = append(b.counts, part.end-part.start)
	}
	add := func(i, j int, value float64) {
		if b.rows.has(i) && b.columns.has(j) {
			b.entries[i-b.rows.start] = append(b.entries[i-b.rows.start], entry{j - b.columns.start, value})
		}
	}
	generator, weight := randomAfter(1), 1.0
	for i := range p.n {
		vector := p.sparseVector(&generator, i)
		for _, u := range vector {
			for _, v := range vector {
				add(u.index, v.index, weight*u.value*v.value)
			}
		}
		add(i, i, condition-p.shift)
		weight *= math.Pow(condition, 1/float64(p.n))
	}
	return b
}

// sparseVector has random values at distinct random places, and then one half at place i.
func (p cg) sparseVector(generator *random, i int) (vector []entry) {
	at := func(index int) func(entry) bool { return func(e entry) bool { return e.index == index } }
	for places := 1 << bits.Len(uint(p.n-1)); len(vector) < p.nonzeros; {
		value := generator.next()
		index := int(float64(places) * generator.next())
		if index < p.n && !slices.ContainsFunc(vector, at(index)) {
			vector = append(vector, entry{index, value})
		}
	}
	return append(slices.DeleteFunc(vector, at(i)), entry{i, 0.5})
}

// multiply sets y to the matrix times x. Each row of the grid adds up its part of the
// product, and each column then collects the elements that it holds.
func (b *block) multiply(ctx context.Context, y, x []float64) error {
	for i, row := range b.entries {
		sum := 0.0
		for _, e := range row {
			sum += e.value * x[e.index]
		}
		b.product[i] = sum
	}
	if err := comm.Allreduce(ctx, b.row, b.product, b.product, comm.Sum); err != nil {
		return err
	}
	ours := b.rows.overlap(b.columns)
	return comm.Allgatherv(ctx, b.column, b.product[ours.start:ours.end], y, b.counts)
}

func (b *block) dot(ctx context.Context, x, y []float64) (float64, error) {
	sum := 0.0
	for i := range x {
		sum += x[i] * y[i]
	}
	return comm.AllreduceValue(ctx, b.row, sum, comm.Sum)
}

// conjugateGradients returns z such that the matrix times z is nearly x, after 25 steps.
func (b *block) conjugateGradients(ctx context.Context, x []float64) ([]float64, error) {
	z, q, r, p := make([]float64, len(x)), make([]float64, len(x)), slices.Clone(x), make([]float64, len(x))
	previousRho := 1.0
	for range 25 {
		rho, err := b.dot(ctx, r, r)
		if err != nil {
			return nil, err
		}
		for i := range p {
			p[i] = r[i] + rho/previousRho*p[i]
		}
		if err := b.multiply(ctx, q, p); err != nil {
			return nil, err
		}
		pq, err := b.dot(ctx, p, q)
		if err != nil {
			return nil, err
		}
		alpha := rho / pq
		for i := range p {
			z[i] += alpha * p[i]
			r[i] -= alpha * q[i]
		}
		previousRho = rho
	}
	return z, nil
}

// solve takes 15 steps of inverse iteration.
func (p cg) solve(ctx context.Context, g *grid) (string, error) {
	b := p.newBlock(g)
	x := slices.Repeat([]float64{1}, b.columns.end-b.columns.start)
	var zeta float64
	for range 15 {
		z, err := b.conjugateGradients(ctx, x)
		if err != nil {
			return "", err
		}
		xz, err := b.dot(ctx, x, z)
		if err != nil {
			return "", err
		}
		zz, err := b.dot(ctx, z, z)
		if err != nil {
			return "", err
		}
		zeta = p.shift + 1/xz
		for i := range x {
			x[i] = z[i] / math.Sqrt(zz)
		}
	}
	if !(math.Abs(zeta-p.zeta) <= 1e-10*p.zeta) {
		return "", fmt.Errorf("zeta is %v, but should be %v", zeta, p.zeta)
	}
	return fmt.Sprintf("zeta %.10f", zeta), nil
}
