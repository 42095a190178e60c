package comm_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/gomca/gomca/framework/comm"
)

// join starts an example. Started alone, as these are, a program is a job of one rank.
func join() (context.Context, *comm.Comm) {
	ctx := context.Background()
	c, err := comm.Init(ctx)
	check(err)
	return ctx, c
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// The ranks form a grid four wide, and each row adds up its own values.
func ExampleComm_Split() {
	ctx, c := join()
	defer c.Close()

	row, err := c.Split(ctx, c.Rank()/4, c.Rank())
	check(err)
	defer row.Close()
	sum := []int{10 + c.Rank()}
	check(comm.Allreduce(ctx, row, sum, sum, comm.Sum))
	fmt.Println("the row that starts at rank", row.WorldRank(0), "has the sum", sum[0])
	// Output: the row that starts at rank 0 has the sum 10
}

func ExampleComm_SplitHost() {
	ctx, c := join()
	defer c.Close()

	host, err := c.SplitHost(ctx)
	check(err)
	defer host.Close()
	fmt.Println("ranks on this host:", host.Size())
	// Output: ranks on this host: 1
}

func ExampleComm_Dup() {
	ctx, c := join()
	defer c.Close()

	library, err := c.Dup(ctx) // its messages cannot meet those of c
	check(err)
	defer library.Close()
	fmt.Println(library.Size() == c.Size())
	// Output: true
}

func ExampleComm_Revoke() {
	ctx, c := join()
	defer c.Close()

	row, err := c.Split(ctx, c.Rank()/4, c.Rank())
	check(err)
	c.Revoke(errors.New("the disk is full"))
	fmt.Println(row.Barrier(ctx))
	// Output: comm: the communicator is broken since rank 0 of the job has revoked it: "the disk is full"
}

func ExampleComm_Agree() {
	ctx, c := join()
	defer c.Close()

	stepErr := c.Barrier(ctx) // it could fail on some ranks only
	everywhere, err := c.Agree(ctx, stepErr == nil)
	check(err)
	fmt.Println(everywhere)
	// Output: true
}

func ExampleComm_Start() {
	ctx, c := join()
	defer c.Close()

	residual := []float64{0.25}
	request := c.Start(ctx, func(ctx context.Context, c *comm.Comm) error {
		return comm.Allreduce(ctx, c, residual, residual, comm.Max)
	})
	check(c.Barrier(ctx)) // or any other work
	_, err := request.Wait()
	check(err)
	fmt.Println(residual[0])
	// Output: 0.25
}

// After a failure, the living ranks carry on with a new communicator.
func ExampleComm_Shrink() {
	ctx, c := join()
	defer c.Close()

	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	fmt.Println(c.Barrier(cancelled))
	fmt.Println("broken:", errors.Is(c.Barrier(ctx), comm.ErrBroken))
	living, err := c.Shrink(ctx)
	check(err)
	fmt.Println(living.Barrier(ctx))
	// Output:
	// context canceled
	// broken: true
	// <nil>
}

func ExampleComm_BcastBytes() {
	ctx, c := join()
	defer c.Close()

	var settings []byte
	if c.Rank() == 0 {
		settings = []byte(`{"steps": 100}`)
	}
	settings, err := c.BcastBytes(ctx, 0, settings)
	check(err)
	fmt.Printf("%s\n", settings)
	// Output: {"steps": 100}
}

// A struct of a value and its owner finds where the least value is.
func ExampleAllreduce_location() {
	ctx, c := join()
	defer c.Close()

	type located struct {
		Value float64
		Rank  int
	}
	least := []located{{1.5, c.Rank()}}
	check(comm.Allreduce(ctx, c, least, least, func(acc, in []located) {
		for i, v := range in {
			if v.Value < acc[i].Value {
				acc[i] = v
			}
		}
	}))
	fmt.Printf("%+v\n", least[0])
	// Output: {Value:1.5 Rank:0}
}

// The root deals out uneven shares, and collects them again.
func ExampleScatterv() {
	ctx, c := join()
	defer c.Close()

	all, counts := []int{1, 2, 3, 4, 5}, make([]int, c.Size())
	for i := range all {
		counts[i%c.Size()]++
	}
	mine := make([]int, counts[c.Rank()])
	check(comm.Scatterv(ctx, c, 0, all, counts, mine))
	for i := range mine {
		mine[i] *= mine[i]
	}
	check(comm.Gatherv(ctx, c, 0, mine, all, counts))
	fmt.Println(all)
	// Output: [1 4 9 16 25]
}

// The ranks trade counts first, so that each can make room.
func ExampleAlltoallv() {
	ctx, c := join()
	defer c.Close()

	send, sendCounts := slices.Repeat([]float32{1, 2}, c.Size()), slices.Repeat([]int{2}, c.Size())
	recvCounts, total := make([]int, c.Size()), 0
	check(c.Alltoall(ctx, comm.AsBytes(sendCounts), comm.AsBytes(recvCounts)))
	for _, n := range recvCounts {
		total += n
	}
	recv := make([]float32, total)
	check(comm.Alltoallv(ctx, c, send, sendCounts, recv, recvCounts))
	fmt.Println(recv)
	// Output: [1 2]
}

// Each rank gets its part of a sum, works on it, and shares the result.
func ExampleReduceScatter() {
	ctx, c := join()
	defer c.Close()

	counts, all, mine := slices.Repeat([]int{2}, c.Size()), slices.Repeat([]int{3, 4}, c.Size()), make([]int, 2)
	check(comm.ReduceScatter(ctx, c, all, mine, counts, comm.Sum))
	mine[0]++
	check(comm.Allgatherv(ctx, c, mine, all, counts))
	fmt.Println(all)
	// Output: [4 4]
}

// Each rank learns where its records start and end in a shared file.
func ExampleExscan() {
	ctx, c := join()
	defer c.Close()

	length, start, end := []int64{512}, []int64{0}, []int64{0}
	check(comm.Exscan(ctx, c, length, start, comm.Sum))
	check(comm.Scan(ctx, c, length, end, comm.Sum))
	fmt.Println(start[0], end[0])
	// Output: 0 512
}

// Messages are handled in the order in which they arrive.
func ExampleWaitAny() {
	ctx, c := join()
	defer c.Close()

	requests := []comm.Request{c.Irecv(ctx, c.Rank(), 0, nil), c.Irecv(ctx, c.Rank(), 1, nil)}
	for _, tag := range []int{1, 0} {
		check(c.Send(ctx, c.Rank(), tag, nil))
		i, _, err := comm.WaitAny(ctx, requests)
		check(err)
		fmt.Println("request", i)
	}
	// Output:
	// request 1
	// request 0
}

func ExampleRequest_Test() {
	ctx, c := join()
	defer c.Close()

	_, found, err := c.Iprobe(comm.AnySource, comm.AnyTag)
	fmt.Println(found, err)
	status, done, err := c.Irecv(ctx, comm.ProcNull, 0, nil).Test()
	fmt.Println(status.Size, done, err)
	// Output:
	// false <nil>
	// 0 true <nil>
}
