package main

import (
	"context"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

func (r *runner) ibarrierTrial(ctx context.Context, _ protocol.Command) (trial, error) {
	barrier := func(ctx context.Context, c *comm.Comm) error { return c.Barrier(ctx) }
	return trial{run: func(iters int) (err error) {
		for i := 0; i < iters && err == nil; i++ {
			request := r.comm.Start(ctx, barrier)
			for done := false; !done && err == nil; {
				_, done, err = request.Test()
			}
		}
		return err
	}}, nil
}
