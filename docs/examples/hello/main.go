// Hello sends one message from rank 0 to each other rank:
//
//	gomca run -n 2 go run ./docs/examples/hello
package main

import (
	"context"
	"fmt"
	"log"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	c, err := comm.Init(ctx)
	if err != nil {
		return err
	}
	defer c.Close()

	if c.Rank() == 0 {
		for to := 1; to < c.Size() && err == nil; to++ {
			err = c.Send(ctx, to, 0, []byte("hello"))
		}
		return err
	}
	buf := make([]byte, 64)
	status, err := c.Recv(ctx, 0, 0, buf)
	if err != nil {
		return err
	}
	fmt.Printf("rank %d got %q\n", c.Rank(), buf[:status.Size])
	return nil
}
