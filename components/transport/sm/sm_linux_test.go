package sm_test

import (
	"fmt"
	"log"
	"testing"

	_ "github.com/gomca/gomca/components/transport/sm"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/transporttest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	transporttest.Run(t, "sm")
}

func TestConformanceWithOneFragment(t *testing.T) {
	t.Parallel()
	transporttest.Run(t, "sm",
		params.With("transport_sm_free_list_max", "1"),
		params.With("transport_sm_eager_limit", "100"),
		params.With("transport_sm_max_send_size", "9001"))
}

func BenchmarkTransport(b *testing.B) { transporttest.Benchmark(b, "sm") }

// The import registers sm, and the parameter transport can then name it.
func Example() {
	set, err := params.Load(params.Isolated(), params.With("transport", "sm"))
	if err != nil {
		log.Fatal(err)
	}
	sm, err := transport.Lookup(set, "sm")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(sm.Name, sm.Abilities)
	// Output: sm [processes shared-memory upgrade]
}
