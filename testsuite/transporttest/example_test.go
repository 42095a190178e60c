package transporttest_test

import (
	"testing"

	_ "github.com/gomca/gomca/components/transport/sm"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/transporttest"
)

// A component's test file needs the bodies of these functions, under names such
// as TestConformance, TestSmallFragments and BenchmarkTransport.
func Example() {
	_ = func(t *testing.T) { transporttest.Run(t, "sm") }
	_ = func(t *testing.T) {
		transporttest.Run(t, "sm", params.With("transport_sm_eager_limit", "256"))
	}
	_ = func(b *testing.B) { transporttest.Benchmark(b, "sm") }
}
