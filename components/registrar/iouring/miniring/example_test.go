package miniring_test

import (
	"fmt"
	"log"

	"github.com/gomca/gomca/components/registrar/iouring"
	"github.com/gomca/gomca/components/registrar/iouring/miniring"
)

// A ring gets its fixed buffers from a registrar.
func Example() {
	ring, err := miniring.New()
	if err != nil {
		log.Panic(err)
	}
	defer ring.Close()
	registrar, err := iouring.New(ring.Fd(), 16)
	if err != nil {
		log.Panic(err)
	}
	defer registrar.Close()
	fmt.Println("ready for pool.WithRegistrar")
}
