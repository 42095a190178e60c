package value_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/value"
)

type Task struct {
	Name  string
	Sizes []int
}

// run is the life of a rank. Started alone, as these are, a program is a job of one rank.
func run(f func(context.Context, *comm.Comm) error) {
	if err := comm.Run(context.Background(), f); err != nil {
		log.Fatal(err)
	}
}

func ExampleSend() {
	run(func(ctx context.Context, c *comm.Comm) error {
		if err := value.Send(ctx, c, 0, 7, Task{"mesh", []int{4, 8}}); err != nil {
			return err
		}
		got, _, err := value.Recv[Task](ctx, c, 0, 7)
		fmt.Println(got)
		return err
	})
	// Output: {mesh [4 8]}
}

func ExampleRecv() {
	run(func(ctx context.Context, c *comm.Comm) error {
		if err := value.Send(ctx, c, 0, 7, map[string]int{"cells": 32}); err != nil {
			return err
		}
		got, _, err := value.Recv[map[string]int](ctx, c, comm.AnySource, comm.AnyTag)
		fmt.Println(got)
		return err
	})
	// Output: map[cells:32]
}

func ExampleBcast() {
	run(func(ctx context.Context, c *comm.Comm) error {
		got, err := value.Bcast(ctx, c, 0, Task{"mesh", []int{4, 8}})
		fmt.Println(got)
		return err
	})
	// Output: {mesh [4 8]}
}

func ExampleScatter() {
	run(func(ctx context.Context, c *comm.Comm) error {
		got, err := value.Scatter(ctx, c, 0, []Task{{"mesh", []int{4, 8}}})
		fmt.Println(got)
		return err
	})
	// Output: {mesh [4 8]}
}

func ExampleGather() {
	run(func(ctx context.Context, c *comm.Comm) error {
		got, err := value.Gather(ctx, c, 0, Task{"mesh", []int{4, 8}})
		fmt.Println(got)
		return err
	})
	// Output: [{mesh [4 8]}]
}

func ExampleAllgather() {
	run(func(ctx context.Context, c *comm.Comm) error {
		got, err := value.Allgather(ctx, c, Task{"mesh", []int{4, 8}})
		fmt.Println(got)
		return err
	})
	// Output: [{mesh [4 8]}]
}
