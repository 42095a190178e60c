package shared_test

import (
	"fmt"
	"log"

	_ "github.com/gomca/gomca/components/pool/shared"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
)

func Example() {
	p, err := pool.Open(nil, pool.WithComponent("shared"))
	if err != nil {
		log.Fatal(err)
	}
	buf, _, err := p.Alloc(1<<20, 0, pool.ReadWrite, 0)
	if err != nil {
		log.Fatal(err)
	}
	copy(buf, "hello")

	// A peer does the same with the descriptor loc.Segment.Fd() and the offset.
	loc, _ := p.Locate(buf)
	view, err := loc.Segment.Map(loc.Offset, len(buf), false)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(p.Close())
	fmt.Printf("%s\n", view[:5])
	fmt.Println(shm.Unmap(view))
	// Output:
	// <nil>
	// hello
	// <nil>
}
