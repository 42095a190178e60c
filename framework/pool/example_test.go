package pool_test

import (
	"errors"
	"fmt"
	"log"

	_ "github.com/gomca/gomca/components/pool/shared"
	"github.com/gomca/gomca/framework/pool"
)

func Example() {
	p, err := pool.Open(nil, pool.WithComponent("shared"))
	if err != nil {
		log.Fatal(err)
	}
	buf, _, err := p.Alloc(5, 0, pool.ReadWrite, 0)
	if err != nil {
		log.Fatal(err)
	}
	copy(buf, "hello")
	if buf, _, err = p.Realloc(buf, 7); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%q\n", buf)
	fmt.Println(p.Free(buf))
	fmt.Println(errors.Is(p.Free(buf), pool.ErrNotAllocated))
	fmt.Println(p.Close())
	// Output:
	// "hello\x00\x00"
	// <nil>
	// true
	// <nil>
}
