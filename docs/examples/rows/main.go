// Rows arranges the ranks in rows of two, and has each row add up its ranks' numbers:
//
//	gomca run -n 4 go run ./docs/examples/rows
package main

import (
	"context"
	"fmt"
	"log"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
)

func main() {
	if err := comm.Run(context.Background(), run); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, c *comm.Comm) error {
	row, err := c.Split(ctx, c.Rank()/2, c.Rank())
	if err != nil {
		return err
	}
	defer row.Close()
	sum := []int{c.Rank()}
	if err := comm.Allreduce(ctx, row, sum, sum, comm.Sum); err != nil {
		return err
	}
	if row.Rank() == 0 {
		fmt.Printf("row %d adds up to %d\n", c.Rank()/2, sum[0])
	}
	return nil
}
