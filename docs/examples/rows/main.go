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
	sum, err := comm.AllreduceValue(ctx, row, c.Rank(), comm.Sum)
	if err == nil && row.Rank() == 0 {
		fmt.Printf("row %d adds up to %d\n", c.Rank()/2, sum)
	}
	return err
}
