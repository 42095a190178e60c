package shm_test

import (
	"fmt"

	"github.com/gomca/gomca/framework/shm"
)

// A ring works in any zeroed memory. Between processes that is a mapped [shm.Segment].
func Example() {
	mem := make([]byte, shm.RingSize(4096))
	producer, consumer := shm.NewProducer(mem), shm.NewConsumer(mem)

	producer.Write(shm.Header{A: 7}, []byte("hello"))

	if h, payload, ok, _ := consumer.Read(); ok {
		fmt.Println(h.A, string(payload))
		consumer.Release()
	}
	// Output: 7 hello
}
