package cachetest_test

import (
	"testing"

	_ "github.com/gomca/gomca/components/cache/vb"
	"github.com/gomca/gomca/testsuite/cachetest"
)

// A component's test file needs the bodies of these two functions, under names
// such as TestConformance and BenchmarkCache.
func Example() {
	_ = func(t *testing.T) { cachetest.Run(t, "vb") }
	_ = func(b *testing.B) { cachetest.Benchmark(b, "vb") }
}
