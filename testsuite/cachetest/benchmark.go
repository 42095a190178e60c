package cachetest

import (
	"fmt"
	"testing"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/params"
)

// Benchmark times the component registered as name with 100 to 1,000,000 ranges,
// each overlapping its two neighbours, visited in scattered order. Results are
// named ranges=N/Cover, ranges=N/Overlaps and ranges=N/DeleteInsert. At large
// sizes these mostly time the processor's cache misses, so ranges=N/CoverHot
// visits only 100 ranges, spread over the index, to show the algorithm's own
// growth. Only the sizes that -bench selects are built.
func Benchmark(b *testing.B, name string, opts ...params.Option) {
	b.Helper()
	for n := uint64(100); n <= 1_000_000; n *= 10 {
		b.Run(fmt.Sprintf("ranges=%d", n), func(b *testing.B) { benchmarkSize(b, open(b, name, opts), n) })
	}
}

func benchmarkSize(b *testing.B, index *cache.Cache, n uint64) {
	const (
		page   = 4096
		stride = 2654435761 // a prime, so the walk reaches every entry
	)
	nth := func(i uint64) cache.Entry { return entry(2*i*page, (2*i+3)*page, i) }
	for i := range n {
		if err := index.Insert(nth(i)); err != nil {
			b.Fatal(err)
		}
	}
	measure := func(name string, visited uint64, op func(cache.Entry) (found bool, err error)) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			step := stride % visited * (n / visited)
			for i := uint64(0); b.Loop(); {
				i += step
				if i >= n {
					i -= n
				}
				if found, err := op(nth(i)); err != nil || !found {
					b.Fatalf("entry %v: found %t, error %v", nth(i), found, err)
				}
			}
		})
	}
	cover := func(e cache.Entry) (bool, error) {
		_, found, err := index.Cover(e.Range)
		return found, err
	}
	measure("Cover", n, cover)
	measure("CoverHot", 100, cover)
	buf := make([]cache.Entry, 0, 3)
	measure("Overlaps", n, func(e cache.Entry) (bool, error) {
		found, err := index.Overlaps(buf, e.Range)
		return len(found) > 0, err
	})
	measure("DeleteInsert", n, func(e cache.Entry) (bool, error) {
		found, err := index.Delete(e)
		if err != nil {
			return false, err
		}
		return found, index.Insert(e)
	})
}
