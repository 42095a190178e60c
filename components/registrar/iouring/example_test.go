package iouring_test

import (
	"fmt"
	"log"
	"os"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/components/registrar/iouring"
	"github.com/gomca/gomca/components/registrar/iouring/miniring"
	"github.com/gomca/gomca/framework/pool"
)

// The handle of a registration is the buffer index that a request needs.
func Example() {
	ring, err := miniring.New()
	if err != nil {
		log.Panic(err)
	}
	defer ring.Close()
	registrar, err := iouring.New(ring.Fd(), 64)
	if err != nil {
		log.Panic(err)
	}
	defer registrar.Close()
	p, err := pool.Open(nil, pool.WithRegistrar(registrar))
	if err != nil {
		log.Panic(err)
	}
	defer p.Close()

	buf, reg, err := p.Alloc(4096, 0, pool.Write, 0)
	if err != nil {
		log.Panic(err)
	}
	n, err := ring.ReadFixed(int(os.Stdin.Fd()), buf, 0, reg.Handle().(int))
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%s", buf[:n])
}
