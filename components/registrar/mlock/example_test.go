package mlock_test

import (
	"fmt"
	"log"
	"os"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/components/registrar/mlock"
	"github.com/gomca/gomca/framework/pool"
)

// A pool uses mlock unless told otherwise. Name it to be explicit, or to wrap it.
func Example() {
	p, err := pool.Open(nil, pool.WithRegistrar(mlock.New()))
	if err != nil {
		log.Panic(err)
	}
	defer p.Close()

	if _, _, err := p.Alloc(os.Getpagesize(), 0, pool.ReadWrite, 0); err != nil {
		log.Panic(err)
	}
	fmt.Println(int(p.Stats().PinnedBytes)/os.Getpagesize(), "page stays in RAM")
	// Output: 1 page stays in RAM
}
