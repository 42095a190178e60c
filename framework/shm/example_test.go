package shm_test

import (
	"fmt"
	"log"

	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// A Conn works in any zeroed memory. Between processes that is a mapped [shm.Segment].
func Example() {
	a, b := shm.NewPipe("example", 4096)
	if err := a.Send(transport.Header{A: 7}, []byte("hello")); err != nil {
		log.Fatal(err)
	}
	if h, payload, ok, _ := b.Poll(); ok {
		fmt.Println(h.A, string(payload))
		b.Release()
	}
	// Output: 7 hello
}
