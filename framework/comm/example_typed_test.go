package comm_test

import (
	"fmt"

	"github.com/gomca/gomca/framework/comm"
)

func ExampleSend() {
	ctx, c := join()
	defer c.Close()

	got := make([]float64, 2)
	receive := comm.Irecv(ctx, c, comm.AnySource, 0, got)
	check(comm.Send(ctx, c, (c.Rank()+1)%c.Size(), 0, []float64{1.5, 2.5}))
	check(comm.WaitAll(receive))
	fmt.Println(got)
	// Output: [1.5 2.5]
}

func ExampleRecv() {
	ctx, c := join()
	defer c.Close()

	type point struct{ X, Y float32 }
	send := comm.Isend(ctx, c, (c.Rank()+1)%c.Size(), 0, []point{{1, 2}, {3, 4}})
	points := make([]point, 100)
	n, status, err := comm.Recv(ctx, c, comm.AnySource, 0, points)
	check(err)
	check(comm.WaitAll(send))
	fmt.Println(points[:n], "from rank", status.Source)
	// Output: [{1 2} {3 4}] from rank 0
}

func ExampleRecvSlice() {
	ctx, c := join()
	defer c.Close()

	send := comm.Isend(ctx, c, (c.Rank()+1)%c.Size(), 0, []int{2, 3, 5, 7})
	primes, _, err := comm.RecvSlice[int](ctx, c, comm.AnySource, 0)
	check(err)
	check(comm.WaitAll(send))
	fmt.Println(primes)
	// Output: [2 3 5 7]
}

// Each rank's last cell goes to the halo of the next.
func ExampleIsend() {
	ctx, c := join()
	defer c.Close()

	left, right := (c.Rank()+c.Size()-1)%c.Size(), (c.Rank()+1)%c.Size()
	cells := []float64{0, 1, 2, 3}
	check(comm.WaitAll(comm.Irecv(ctx, c, left, 0, cells[:1]), comm.Isend(ctx, c, right, 0, cells[3:])))
	fmt.Println(cells)
	// Output: [3 1 2 3]
}

func ExampleIrecv() {
	ctx, c := join()
	defer c.Close()

	got := make([]int32, 8)
	receive := comm.Irecv(ctx, c, c.Rank(), 0, got)
	check(comm.Send(ctx, c, c.Rank(), 0, []int32{4, 2}))
	status, err := receive.Wait()
	check(err)
	fmt.Println(got[:2], "in", status.Size, "bytes")
	// Output: [4 2] in 8 bytes
}

func ExampleComm_Issend() {
	ctx, c := join()
	defer c.Close()

	send := c.Issend(ctx, c.Rank(), 0, []byte("hello"))
	_, done, err := send.Test()
	check(err)
	fmt.Println("done before the receive:", done)
	_, _, err = c.RecvBytes(ctx, c.Rank(), 0)
	check(err)
	check(comm.WaitAll(send))
	// Output: done before the receive: false
}

// Every rank passes a message to the next in a ring.
func ExampleComm_Sendrecv() {
	ctx, c := join()
	defer c.Close()

	left, right := (c.Rank()+c.Size()-1)%c.Size(), (c.Rank()+1)%c.Size()
	buf := make([]byte, 64)
	status, err := c.Sendrecv(ctx, right, 0, []byte("token"), left, 0, buf)
	check(err)
	fmt.Printf("%s\n", buf[:status.Size])
	// Output: token
}

func ExampleBcast() {
	ctx, c := join()
	defer c.Close()

	weights := make([]float32, 2)
	if c.Rank() == 0 {
		weights[0], weights[1] = 0.25, 0.75
	}
	check(comm.Bcast(ctx, c, 0, weights))
	fmt.Println(weights)
	// Output: [0.25 0.75]
}

func ExampleGather() {
	ctx, c := join()
	defer c.Close()

	loads := make([]int, c.Size())
	check(comm.Gather(ctx, c, 0, []int{10 + c.Rank()}, loads))
	if c.Rank() == 0 {
		fmt.Println(loads)
	}
	// Output: [10]
}

func ExampleScatter() {
	ctx, c := join()
	defer c.Close()

	var seeds []int // only the root's counts
	for rank := range c.Size() {
		seeds = append(seeds, 100+rank)
	}
	own := make([]int, 1)
	check(comm.Scatter(ctx, c, 0, seeds, own))
	fmt.Println(own)
	// Output: [100]
}

func ExampleAllgather() {
	ctx, c := join()
	defer c.Close()

	bounds := make([]int, 2*c.Size())
	check(comm.Allgather(ctx, c, []int{10 * c.Rank(), 10*c.Rank() + 9}, bounds))
	fmt.Println(bounds)
	// Output: [0 9]
}

func ExampleAlltoall() {
	ctx, c := join()
	defer c.Close()

	row := make([]int, c.Size())
	for column := range row {
		row[column] = 10*(c.Rank()+1) + column + 1
	}
	check(comm.Alltoall(ctx, c, row, row)) // transposes the matrix
	fmt.Println(row)
	// Output: [11]
}

func ExampleGatherSlices() {
	ctx, c := join()
	defer c.Close()

	found, err := comm.GatherSlices(ctx, c, 0, []int{6, 28, 496})
	check(err)
	for rank, numbers := range found {
		fmt.Println("rank", rank, "found", numbers)
	}
	// Output: rank 0 found [6 28 496]
}

func ExampleAllgatherSlices() {
	ctx, c := join()
	defer c.Close()

	names, err := comm.AllgatherSlices(ctx, c, fmt.Append(nil, "worker ", c.Rank()))
	check(err)
	fmt.Printf("%q\n", names)
	// Output: ["worker 0"]
}

// Each key goes to the rank that owns it.
func ExampleAlltoallSlices() {
	ctx, c := join()
	defer c.Close()

	out := make([][]int, c.Size())
	for _, key := range []int{7, 12, 31} {
		out[key%c.Size()] = append(out[key%c.Size()], key)
	}
	in, err := comm.AlltoallSlices(ctx, c, out)
	check(err)
	fmt.Println(in)
	// Output: [[7 12 31]]
}

func ExampleAllreduceValue() {
	ctx, c := join()
	defer c.Close()

	residual, err := comm.AllreduceValue(ctx, c, 0.25, comm.Max)
	check(err)
	fmt.Println(residual)
	// Output: 0.25
}
