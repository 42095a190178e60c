package docs_test

import (
	"context"
	"fmt"
	"log"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/grid"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
)

// These are the manual's pieces of code that no example program has.

func Example_withParams() {
	ctx := context.Background()
	set, err := params.Load(params.With("spin", "0"))
	if err != nil {
		log.Fatal(err)
	}
	c, err := comm.Init(ctx, comm.WithParams(set))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	// Output:
}

func Example_register() {
	transfer := func(buf []byte, _ any) { clear(buf) } // a handle's type is the registrar's choice
	use := func(buf []byte) error {
		p, err := pool.Open(nil) // with parameters from files and the environment
		if err != nil {
			return err
		}
		defer p.Close()

		reg, err := p.Register(buf, pool.ReadWrite, 0) // pins the pages, unless they still are
		if err != nil {
			return err
		}
		transfer(buf, reg.Handle())
		return p.Deregister(reg) // they stay pinned for the next Register
	}
	if err := use(make([]byte, 4096)); err != nil {
		log.Fatal(err)
	}
	// Output:
}

func Example_halo() {
	rank := func(ctx context.Context, c *comm.Comm) error {
		g, err := grid.New(ctx, c, []int{0, 0}, []bool{true, false}) // only the first dimension wraps round
		if err != nil {
			return err
		}
		defer g.Close()
		start, size := g.Block([]int{1000, 800})
		data := make([]float64, (size[0]+2)*(size[1]+2))
		// The array's cell (start[0]+i, start[1]+j) is data[(i+1)*(size[1]+2)+j+1].
		err = grid.Exchange(ctx, g, data, size, 1)
		fmt.Println(start, size)
		return err
	}
	if err := comm.Run(context.Background(), rank); err != nil {
		log.Fatal(err)
	}
	// Output: [0 0] [1000 800]
}
