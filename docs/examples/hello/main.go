// Hello has each rank greet the next:
//
//	gomca run -n 2 go run ./docs/examples/hello
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
)

func main() {
	if err := comm.Run(context.Background(), hello); err != nil {
		log.Fatal(err)
	}
}

func hello(ctx context.Context, c *comm.Comm) error {
	send := comm.Isend(ctx, c, (c.Rank()+1)%c.Size(), 0, []byte("hello"))
	msg, status, err := comm.RecvSlice[byte](ctx, c, comm.AnySource, 0)
	fmt.Printf("rank %d got %q from rank %d\n", c.Rank(), msg, status.Source)
	return errors.Join(err, comm.WaitAll(send))
}
