package vader

import (
	"flag"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/cache/vb"
	"github.com/gomca/gomca/framework/singlecopy"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/transporttest"
)

// The six runs of the suite mostly wait, so they need not take turns for the processors.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // the command line overrides it
	m.Run()
}

func needCMA(t *testing.T) {
	set, err := params.Load(params.Isolated(), params.With("single_copy_mechanism", "cma"))
	require.NoError(t, err)
	mechanisms, err := singlecopy.Open(transport.Env{Params: set})
	if err != nil {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "%v", err)
		t.Skip(err)
	}
	require.NoError(t, mechanisms.Close())
}

func TestConformance(t *testing.T) {
	t.Parallel()
	transporttest.Run(t, "vader")
}

func TestConformanceWithEachMechanism(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"attach", "cma", "none"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if name == "cma" {
				needCMA(t)
			}
			transporttest.Run(t, "vader", params.With("single_copy_mechanism", name))
		})
	}
}

func TestConformanceWithoutFastBoxes(t *testing.T) {
	t.Parallel()
	transporttest.Run(t, "vader", params.With("transport_vader_fbox_budget", "0"))
}

func TestConformanceWithSmallFastBoxesAtOnce(t *testing.T) {
	t.Parallel()
	transporttest.Run(t, "vader",
		params.With("transport_vader_fbox_threshold", "0"),
		params.With("transport_vader_fbox_budget", "8k"), // connections compete for two boxes
		params.With("transport_vader_fbox_size", "4k"))
}

func BenchmarkTransport(b *testing.B) { transporttest.Benchmark(b, "vader") }
