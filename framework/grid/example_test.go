package grid_test

import (
	"context"
	"fmt"
	"log"
	"slices"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/grid"
)

// onCylinder runs f on a grid whose second dimension wraps round. Started alone, as these
// examples are, a program is a job of one rank.
func onCylinder(f func(ctx context.Context, g *grid.Grid)) {
	check(comm.Run(context.Background(), func(ctx context.Context, c *comm.Comm) error {
		g, err := grid.New(ctx, c, []int{0, 0}, []bool{false, true})
		if err != nil {
			return err
		}
		f(ctx, g)
		return g.Close()
	}))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleNew() {
	check(comm.Run(context.Background(), func(ctx context.Context, c *comm.Comm) error {
		g, err := grid.New(ctx, c, []int{0, 0, 1}, nil) // the last dimension is not divided
		if err != nil {
			return err
		}
		defer g.Close()
		fmt.Println(g.Dims())
		return nil
	}))
	// Output: [1 1 1]
}

func ExampleGrid_Dims() {
	onCylinder(func(_ context.Context, g *grid.Grid) {
		fmt.Println(g.Dims()[0], "by", g.Dims()[1], "ranks")
	})
	// Output: 1 by 1 ranks
}

func ExampleGrid_Coords() {
	onCylinder(func(_ context.Context, g *grid.Grid) {
		fmt.Println("in the top row:", g.Coords()[0] == 0)
	})
	// Output: in the top row: true
}

func ExampleGrid_Neighbour() {
	onCylinder(func(_ context.Context, g *grid.Grid) {
		fmt.Println("nobody above:", g.Neighbour(-1, 0) == comm.ProcNull)
		fmt.Println("to the right: rank", g.Neighbour(0, 1))
	})
	// Output:
	// nobody above: true
	// to the right: rank 0
}

func ExampleGrid_Block() {
	onCylinder(func(_ context.Context, g *grid.Grid) {
		fmt.Println(g.Block([]int{600, 800}))
	})
	// Output: [0 0] [600 800]
}

func ExampleGrid_Close() {
	onCylinder(func(ctx context.Context, g *grid.Grid) {
		check(g.Close())
		fmt.Println(grid.Exchange(ctx, g, make([]int, 9), []int{1, 1}, 1) != nil)
	})
	// Output: true
}

func ExampleExchange() {
	onCylinder(func(ctx context.Context, g *grid.Grid) {
		data := []int{
			0, 0, 0, 0, 0,
			0, 1, 2, 3, 0,
			0, 4, 5, 6, 0,
			0, 0, 0, 0, 0,
		}
		check(grid.Exchange(ctx, g, data, []int{2, 3}, 1))
		for row := range slices.Chunk(data, 5) {
			fmt.Println(row)
		}
	})
	// Output:
	// [0 0 0 0 0]
	// [3 1 2 3 1]
	// [6 4 5 6 4]
	// [0 0 0 0 0]
}
