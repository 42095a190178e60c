package cachetest_test

import (
	"context"
	"fmt"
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

// Check needs no go test, so a program can prove a component where it will run.
func ExampleCheck() {
	fmt.Println(cachetest.Check(context.Background(), "vb", nil))
	// Output: <nil>
}
