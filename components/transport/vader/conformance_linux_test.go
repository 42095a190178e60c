package vader

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/cache/vb"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/transporttest"
)

func needCMA(t *testing.T) {
	if err := probeCMA(); err != nil {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "%v", err)
		t.Skip(err)
	}
}

func TestConformance(t *testing.T) { transporttest.Run(t, "vader") }

func TestConformanceWithEachMechanism(t *testing.T) {
	for _, name := range []string{useAttach, useCMA, useNone} {
		t.Run(name, func(t *testing.T) {
			if name == useCMA {
				needCMA(t)
			}
			transporttest.Run(t, "vader", params.With("single_copy_mechanism", name))
		})
	}
}

func TestConformanceWithoutFastBoxes(t *testing.T) {
	transporttest.Run(t, "vader", params.With("transport_vader_fbox_budget", "0"))
}

func TestConformanceWithSmallFastBoxesAtOnce(t *testing.T) {
	transporttest.Run(t, "vader",
		params.With("transport_vader_fbox_threshold", "0"),
		params.With("transport_vader_fbox_size", "4k"))
}

func BenchmarkTransport(b *testing.B) { transporttest.Benchmark(b, "vader") }
