package comm_test

import (
	"fmt"

	"github.com/gomca/gomca/framework/comm"
)

// The job succeeds only if each of its ranks does.
func ExampleProd() {
	ctx, c := join()
	defer c.Close()

	chance := []float64{0.99}
	check(comm.Allreduce(ctx, c, chance, chance, comm.Prod))
	fmt.Println(chance[0])
	// Output: 0.99
}

// A reduction with And finds the features that all ranks have.
func ExampleAnd() {
	features := []uint8{0b0111}
	comm.And(features, []uint8{0b1101})
	fmt.Printf("%04b\n", features[0])
	// Output: 0101
}

// A reduction with Or collects the flags that any rank has raised.
func ExampleOr() {
	flags := []uint8{0b0001}
	comm.Or(flags, []uint8{0b0101})
	fmt.Printf("%04b\n", flags[0])
	// Output: 0101
}

// A reduction with Xor makes a parity block, from which any one block can be rebuilt.
func ExampleXor() {
	parity, kept := []byte("lost"), []byte("kept")
	comm.Xor(parity, kept)
	comm.Xor(parity, kept)
	fmt.Printf("%s\n", parity)
	// Output: lost
}
