package main

import (
	"context"
	"fmt"

	"github.com/gomca/gomca/framework/value"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

type smallStruct struct {
	Hops   int
	Name   string
	Weight float64
}

// structTrial is a ping-pong of a small struct by package value, or of as many plain bytes as that sends.
func (r *runner) structTrial(ctx context.Context, _ protocol.Command) (trial, error) {
	ball := smallStruct{Name: "boundary", Weight: 0.5}
	if err := value.Send(ctx, r.comm, r.rank, tagData, ball); err != nil {
		return trial{}, err
	}
	encoded, _, err := r.comm.RecvBytes(ctx, r.rank, tagData)
	if err != nil {
		return trial{}, err
	}
	hop := func(i int) (err error) {
		switch sends := i%2 == r.rank; {
		case sends && r.plainBytes:
			return r.comm.Send(ctx, r.peer, tagData, encoded)
		case r.plainBytes:
			_, err = r.comm.Recv(ctx, r.peer, tagData, encoded)
			return err
		case sends:
			ball.Hops = i
			return value.Send(ctx, r.comm, r.peer, tagData, ball)
		}
		ball, _, err = value.Recv[smallStruct](ctx, r.comm, r.peer, tagData)
		if err == nil && ball.Hops != i {
			return fmt.Errorf("message %d arrived as %+v", i, ball)
		}
		return err
	}
	return trial{run: func(iters int) (err error) {
		for i := 0; i < 2*iters && err == nil; i++ {
			err = hop(i)
		}
		return err
	}}, nil
}
