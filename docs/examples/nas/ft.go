package main

import (
	"context"
	"fmt"
	"math"
	"math/bits"
	"math/cmplx"
	"slices"

	"github.com/gomca/gomca/framework/comm"
)

// An ft is one size of the kernel FT, with the published checksum of each time step.
type ft struct {
	nx, ny, nz int
	checksums  []complex128
}

var (
	ftS = ft{64, 64, 64, []complex128{
		554.6087004964 + 484.5363331978i, 554.6385409189 + 486.5304269511i, 554.6148406171 + 488.3910722336i,
		554.5423607415 + 490.1273169046i, 554.4255039624 + 491.7475857993i, 554.2683411902 + 493.2597244941i,
	}}
	ftW = ft{128, 128, 32, []complex128{
		567.3612178944 + 529.3246849175i, 563.1436885271 + 528.2149986629i, 559.4024089970 + 527.0996558037i,
		556.0698047020 + 526.0027904925i, 553.0898991250 + 524.9400845633i, 550.4159734538 + 523.9212247086i,
	}}
)

// A pencil is one rank's part of a three-dimensional array. Axis 0 is divided among the
// ranks of a column of the grid, and axis 1 among those of a row. Axis 2 is whole, and its
// elements lie next to each other.
type pencil struct {
	*grid
	n      [3]int // this part's length along each axis
	values []complex128
}

// line returns the elements along axis 2, at places i and j of the other axes.
func (p *pencil) line(i, j int) []complex128 { return p.values[(i*p.n[1]+j)*p.n[2]:][:p.n[2]] }

// transpose lets axis 0 or 1 change places with axis 2. The ranks that share that axis each cut
// their lines into one piece for every rank, and exchange the pieces. A piece that arrives lies
// across the new lines, and gives one element to each.
func (p *pencil) transpose(ctx context.Context, axis int) error {
	c := [...]*comm.Comm{p.column, p.row}[axis]
	old, width := p.n, p.n[2]/c.Size()
	blocks := make([]complex128, 0, len(p.values))
	for rank := range c.Size() {
		for line := range slices.Chunk(p.values, old[2]) {
			blocks = append(blocks, line[rank*width:][:width]...)
		}
	}
	if err := comm.Alltoall(ctx, c, blocks, blocks); err != nil {
		return err
	}
	p.n[axis], p.n[2] = width, old[axis]*c.Size()
	for piece := range len(blocks) / width {
		sender := piece / (old[0] * old[1])
		at := [2]int{piece / old[1] % old[0], piece % old[1]} // its line's place at the sender
		along := sender*old[axis] + at[axis]
		for k, value := range blocks[piece*width:][:width] {
			at[axis] = k
			p.line(at[0], at[1])[along] = value
		}
	}
	return nil
}

// transform does a Fourier transform along each axis, as it becomes the whole one. It starts with
// axis 2, and then transposes the given axes in turn. The sign is that of the exponent.
func (p *pencil) transform(ctx context.Context, sign float64, transposes ...int) error {
	for _, axis := range transposes {
		fft(p.values, p.n[2], sign)
		if err := p.transpose(ctx, axis); err != nil {
			return err
		}
	}
	fft(p.values, p.n[2], sign)
	return nil
}

// fft transforms each run of n values in place. N is a power of two.
func fft(values []complex128, n int, sign float64) {
	roots := make([]complex128, n/2)
	for k := range roots {
		roots[k] = cmplx.Rect(1, sign*2*math.Pi*float64(k)/float64(n))
	}
	for x := range slices.Chunk(values, n) {
		for i := range x {
			if j := int(bits.Reverse(uint(i)) >> (bits.LeadingZeros(uint(n)) + 1)); i < j {
				x[i], x[j] = x[j], x[i]
			}
		}
		for half, stride := 1, n/2; half < n; half, stride = 2*half, stride/2 {
			for start := 0; start < n; start += 2 * half {
				for k := range half {
					a, b := x[start+k], roots[k*stride]*x[start+k+half]
					x[start+k], x[start+k+half] = a+b, a-b
				}
			}
		}
	}
}

// start returns a pencil of random values, with the axes z, y and x.
func (p ft) start(g *grid) *pencil {
	u := &pencil{grid: g, n: [3]int{p.nz / g.column.Size(), p.ny / g.row.Size(), p.nx}}
	for i := range u.n[0] {
		z, y := g.column.Rank()*u.n[0]+i, g.row.Rank()*u.n[1]
		generator := randomAfter(2 * p.nx * (z*p.ny + y))
		for range u.n[1] * u.n[2] {
			u.values = append(u.values, complex(generator.next(), generator.next()))
		}
	}
	return u
}

// diffuse advances a spectrum, with the axes y, x and z, by one unit of time.
func (p ft) diffuse(v *pencil) {
	const alpha = 1e-6
	square := func(k, n int) int { return min(k, n-k) * min(k, n-k) }
	for i := range v.n[0] {
		for j := range v.n[1] {
			across := square(v.column.Rank()*v.n[0]+i, p.ny) + square(v.row.Rank()*v.n[1]+j, p.nx)
			for z := range p.nz {
				v.line(i, j)[z] *= complex(math.Exp(-4*alpha*math.Pi*math.Pi*float64(across+square(z, p.nz))), 0)
			}
		}
	}
}

// checksum adds 1,024 scattered elements of an array with the axes z, y and x.
func (p ft) checksum(ctx context.Context, u *pencil) (complex128, error) {
	var sum complex128
	for k := range 1024 {
		if x, y, z := k%p.nx, 3*k%p.ny, 5*k%p.nz; z/u.n[0] == u.column.Rank() && y/u.n[1] == u.row.Rank() {
			sum += u.line(z%u.n[0], y%u.n[1])[x]
		}
	}
	sum, err := comm.AllreduceValue(ctx, u.all, sum, comm.Sum)
	return sum / complex(float64(p.nx*p.ny*p.nz), 0), err
}

func (p ft) solve(ctx context.Context, g *grid) (result string, err error) {
	if p.nz%g.row.Size() != 0 || p.nz%g.column.Size() != 0 {
		return "", fmt.Errorf("ft needs a power of two of ranks, up to %d", p.nz*p.nz)
	}
	spectrum := p.start(g)
	if err := spectrum.transform(ctx, -1, 1, 0); err != nil {
		return "", err
	}
	for step, want := range p.checksums {
		p.diffuse(spectrum)
		u := &pencil{g, spectrum.n, slices.Clone(spectrum.values)}
		if err := u.transform(ctx, +1, 0, 1); err != nil {
			return "", err
		}
		sum, err := p.checksum(ctx, u)
		if err != nil {
			return "", err
		}
		if !(cmplx.Abs(sum-want) <= 1e-12*cmplx.Abs(want)) {
			return "", fmt.Errorf("the checksum of step %d is %v, but should be %v", step+1, sum, want)
		}
		result = fmt.Sprintf("checksum %.8f", sum)
	}
	return result, nil
}
