package comm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
)

// Every rank gets the sums of all ranks' numbers.
func ExampleAllreduce() {
	ctx := context.Background()
	c, err := comm.Init(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	totals := []float64{1.5, float64(c.Rank())}
	if err := comm.Allreduce(ctx, c, totals, totals, comm.Sum[float64]); err != nil {
		log.Print(err)
		return
	}
	fmt.Println(totals)
	// Output: [1.5 0]
}

// A key would usually travel to another rank in a message.
func ExampleComm_Expose() {
	ctx := context.Background()
	c, err := comm.Init(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	window, err := c.Expose([]byte("read-only text"), pool.Read)
	if err != nil {
		log.Print(err)
		return
	}
	defer window.Close()

	word := make([]byte, 4)
	err = c.Get(ctx, window.Key(), 10, word)
	fmt.Println(string(word), err)
	// Output: text <nil>
}
