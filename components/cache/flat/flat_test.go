package flat_test

import (
	"fmt"
	"log"
	"testing"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/cache/flat"
	_ "github.com/gomca/gomca/components/cache/vb"
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/cachetest"
)

func TestConformance(t *testing.T) { cachetest.Run(t, "flat") }

func TestTheTreeStaysTheDefault(t *testing.T) {
	set, err := params.Load(params.Isolated())
	require.NoError(t, err)
	index, err := cache.Open(set, "")
	require.NoError(t, err)
	require.Equal(t, "vb", index.Name())
	require.NoError(t, index.Close())
}

func BenchmarkFlat(b *testing.B) { cachetest.Benchmark(b, "flat") }

func Example() {
	set, err := params.Load(params.Isolated(), params.With("cache", "flat"))
	if err != nil {
		log.Fatal(err)
	}
	index, err := cache.Open(set, "")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(index.Name(), index.Close())
	// Output: flat <nil>
}
