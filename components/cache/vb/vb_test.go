package vb_test

import (
	"fmt"
	"log"
	"testing"

	_ "github.com/gomca/gomca/components/cache/vb"
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/cachetest"
)

func TestConformance(t *testing.T) { cachetest.Run(t, "vb") }

func BenchmarkVB(b *testing.B) { cachetest.Benchmark(b, "vb") }

func Example() {
	set, err := params.Load(params.Isolated(), params.With("rcache", "vma"))
	if err != nil {
		log.Fatal(err)
	}
	index, err := cache.Open(set, "")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(index.Name(), index.Close())
	// Output: vb <nil>
}
