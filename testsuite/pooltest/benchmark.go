package pooltest

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
)

// Benchmark measures the registered component with the given name: Alloc and
// Free by size and by the number of live allocations, up to 100,000, and Locate
// if it is declared. Parameters are as for [Run].
func Benchmark(b *testing.B, name string, opts ...params.Option) {
	run := func(title string, measure func(*testing.B, *pool.Pool)) {
		b.Run(title, func(b *testing.B) {
			p, err := open(name, opts, freeRegistrar{})
			require.NoError(b, err)
			b.Cleanup(func() { require.NoError(b, closePool(p)) })
			b.ReportAllocs()
			measure(b, p)
		})
	}
	for _, size := range []int{64, 4 << 10, 1 << 20} {
		run(fmt.Sprintf("AllocFree/size=%d", size), func(b *testing.B, p *pool.Pool) {
			for b.Loop() {
				mustFree(b, p, mustAlloc(b, p, size))
			}
		})
	}
	for _, live := range []int{100, 100_000} {
		run(fmt.Sprintf("Replace/live=%d", live), func(b *testing.B, p *pool.Pool) { replace(b, p, live) })
	}
	run("Locate/own", func(b *testing.B, p *pool.Pool) { locate(b, p, mustAlloc(b, p, page), true) })
	run("Locate/foreign", func(b *testing.B, p *pool.Pool) {
		mustAlloc(b, p, page)
		locate(b, p, make([]byte, page), false)
	})
}

// replace frees one of many small allocations at random, and makes another.
func replace(b *testing.B, p *pool.Pool, live int) {
	random := rand.New(rand.NewPCG(4, 4))
	bufs := make([][]byte, live)
	for i := range bufs {
		bufs[i] = mustAlloc(b, p, 1+random.IntN(512))
	}
	for b.Loop() {
		i := random.IntN(live)
		mustFree(b, p, bufs[i])
		bufs[i] = mustAlloc(b, p, 1+random.IntN(512))
	}
}

func locate(b *testing.B, p *pool.Pool, buf []byte, want bool) {
	if !p.Can(pool.Locating) {
		b.Skipf("pool %s does not declare the ability %q", p.Name(), pool.Locating)
	}
	for b.Loop() {
		if _, ok := p.Locate(buf); ok != want {
			b.Fatalf("Locate reported %t", ok)
		}
	}
}

// mustAlloc and mustFree avoid testify, whose own cost would be measured.
func mustAlloc(b *testing.B, p *pool.Pool, size int) []byte {
	buf, _, err := p.Alloc(size, 0, pool.ReadWrite, 0)
	if err != nil {
		b.Fatal(err)
	}
	return buf
}

func mustFree(b *testing.B, p *pool.Pool, buf []byte) {
	if err := p.Free(buf); err != nil {
		b.Fatal(err)
	}
}
