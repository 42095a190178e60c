package rdma_test

import (
	"fmt"
	"log"

	_ "github.com/gomca/gomca/components/pool/rdma"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
)

// An exampleDevice stands for a card that knows pinned memory by a key.
type exampleDevice struct{ keys int }

func (d *exampleDevice) Register(_, _ uintptr, _ pool.Access) (any, error) {
	d.keys++
	return d.keys, nil
}

func (*exampleDevice) Deregister(any) error { return nil }

func Example() {
	set, err := params.Load(params.Isolated(), params.With("size_limit", "64m"))
	if err != nil {
		log.Fatal(err)
	}
	p, err := pool.Open(set, pool.WithRegistrar(new(exampleDevice)))
	if err != nil {
		log.Fatal(err)
	}
	buf := make([]byte, 1<<20)
	for range 3 {
		r, err := p.Register(buf, pool.Read, 0)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("key", r.Handle())
		if err := p.Deregister(r); err != nil {
			log.Fatal(err)
		}
	}
	stats := p.Stats()
	fmt.Println(stats.Hits, "hits,", stats.Misses, "miss")
	if err := p.Close(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// key 1
	// key 1
	// key 1
	// 2 hits, 1 miss
}
