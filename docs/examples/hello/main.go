// Hello has each rank send two points to the next:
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

type point struct{ X, Y float64 }

func hello(ctx context.Context, c *comm.Comm) error {
	send := comm.Isend(ctx, c, (c.Rank()+1)%c.Size(), 0, []point{{1, 2}, {3, 4}})
	points, status, err := comm.RecvSlice[point](ctx, c, comm.AnySource, 0)
	fmt.Printf("rank %d got %v from rank %d\n", c.Rank(), points, status.Source)
	return errors.Join(err, comm.WaitAll(send))
}
