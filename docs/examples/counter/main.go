// Counter shares out uneven tasks with no coordinator. Each rank takes the number of its next task
// from one counter, by FetchAdd:
//
//	gomca run -n 4 go run ./docs/examples/counter
//	gomca run -n 4 --mca transport self,tcp go run ./docs/examples/counter
//
// The job finds the number up to a million whose Collatz sequence is longest.
package main

import (
	"context"
	"fmt"
	"log"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
)

const (
	tasks    = 100
	taskSize = 10_000
)

func main() {
	if err := comm.Run(context.Background(), run); err != nil {
		log.Fatal(err)
	}
}

// A record is a number and the length of its sequence.
type record struct{ Start, Steps int64 }

func run(ctx context.Context, c *comm.Comm) error {
	counter, err := openCounter(ctx, c)
	if err != nil {
		return err
	}
	defer counter.Close()

	best := make([]record, 1)
	for {
		task, err := counter.FetchAdd(ctx, 0, 1)
		if err != nil {
			return err
		}
		if task >= tasks {
			break
		}
		for n := task*taskSize + 1; n <= (task+1)*taskSize; n++ {
			keepLonger(best, []record{{n, steps(n)}})
		}
	}
	// This also keeps rank 0, and so the counter, alive until every rank has finished.
	if err := comm.Reduce(ctx, c, 0, best, best, keepLonger); err != nil {
		return err
	}
	if c.Rank() == 0 {
		fmt.Printf("%d takes %d steps\n", best[0].Start, best[0].Steps)
	}
	return nil
}

// openCounter has rank 0 expose eight bytes, and every rank open them.
func openCounter(ctx context.Context, c *comm.Comm) (*comm.Remote, error) {
	var key []byte
	if c.Rank() == 0 {
		word, err := c.Alloc(8)
		if err != nil {
			return nil, err
		}
		window, err := c.Expose(word, pool.ReadWrite)
		if err != nil {
			return nil, err
		}
		key = window.Key()
	}
	key, err := c.BcastBytes(ctx, 0, key)
	if err != nil {
		return nil, err
	}
	return c.Open(ctx, key)
}

// keepLonger is the reduction's operator, for one record from each rank.
func keepLonger(acc, in []record) {
	if in[0].Steps > acc[0].Steps {
		acc[0] = in[0]
	}
}

func steps(n int64) (count int64) {
	for ; n != 1; count++ {
		if n%2 == 0 {
			n /= 2
		} else {
			n = 3*n + 1
		}
	}
	return count
}
