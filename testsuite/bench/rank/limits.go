package main

import (
	"bytes"
	"context"
	"errors"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// lineTrial passes a count to and fro with no library in between. Each rank writes a line of its
// own and polls the other's.
func (r *runner) lineTrial(ctx context.Context) (trial, error) {
	page, err := r.frame(4 << 10)
	if err != nil {
		return trial{}, err
	}
	ours := &shm.Words(page)[0]
	ours.Store(0)
	window, err := r.comm.Expose(page, pool.Read)
	if err != nil {
		return trial{}, err
	}
	if err := r.comm.Send(ctx, r.peer, tagData, window.Key()); err != nil {
		return trial{}, err
	}
	key, _, err := r.comm.RecvBytes(ctx, r.peer, tagData)
	if err != nil {
		return trial{}, err
	}
	view, err := r.comm.Attach(ctx, key)
	if err != nil {
		return trial{}, err
	}
	theirs, first := &shm.Words(view.Bytes())[0], r.rank == 0
	run := func(iters int) error {
		for count, last := ours.Load()+1, ours.Load()+uint64(iters); count <= last; count++ {
			if first {
				ours.Store(count)
			}
			for theirs.Load() != count {
			}
			if !first {
				ours.Store(count)
			}
		}
		return nil
	}
	return trial{run: run, close: func() error { return errors.Join(view.Close(), window.Close()) }}, r.meet(ctx)
}

// copyTrial has rank 0 copy the message twice an iteration, as a round trip must.
func (r *runner) copyTrial(c protocol.Command) (trial, error) {
	if r.rank != 0 {
		return trial{run: func(int) error { return nil }}, nil
	}
	return trial{
		run: func(iters int) error {
			for range 2 * iters {
				copy(r.recv, r.send[:c.Size])
			}
			return nil
		},
		refresh: func() { fill(r.send, c.Seed, 0, 0) },
		check: func() error {
			if !bytes.Equal(r.recv[:c.Size], r.send[:c.Size]) {
				return errors.New("the copy has wrong bytes")
			}
			return nil
		},
	}, r.prepare(c.Workload, true, true)
}
