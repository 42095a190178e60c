package self_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	_ "github.com/gomca/gomca/components/transport/self"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/transporttest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	transporttest.Run(t, "self")
}

func TestConformanceWithAnOddSmallRing(t *testing.T) {
	t.Parallel()
	transporttest.Run(t, "self", params.With("transport_self_ring_size", "4200"))
}

func BenchmarkTransport(b *testing.B) { transporttest.Benchmark(b, "self") }

// The longest frame is a quarter of the ring.
func Example() {
	set, err := params.Load(params.Isolated(), params.With("transport_self_ring_size", "16k"))
	if err != nil {
		log.Fatal(err)
	}
	self, err := transport.Lookup(set, "self")
	if err != nil {
		log.Fatal(err)
	}
	t, err := self.New(transport.Env{Params: set})
	if err != nil {
		log.Fatal(err)
	}
	conn, err := t.Dial(context.Background(), t.Addr())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(conn.Limits().MaxFrame)
	_, _ = conn.Close(), t.Close()
	// Output: 4096
}
