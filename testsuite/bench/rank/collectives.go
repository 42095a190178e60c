package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// lateness is long enough for a barrier that does not wait to return meanwhile.
const lateness = 200 * time.Microsecond

func (r *runner) barrierTrial(ctx context.Context, _ protocol.Command) (trial, error) {
	return trial{
		run: func(iters int) (err error) {
			for i := 0; i < iters && err == nil; i++ {
				err = r.comm.Barrier(ctx)
			}
			return err
		},
		check: func() error {
			if err := r.checkBarrier(ctx, 0); err != nil {
				return err
			}
			return r.checkBarrier(ctx, 1)
		},
	}, nil
}

// checkBarrier makes one rank late for a barrier, and fails if the other left before it entered.
func (r *runner) checkBarrier(ctx context.Context, late int) error {
	var entered [1]int64
	if r.rank == late {
		time.Sleep(lateness)
		var err error
		if entered[0], err = machineTime(); err != nil {
			return err
		}
	}
	if err := r.comm.Barrier(ctx); err != nil {
		return err
	}
	if r.rank == late {
		return r.comm.Send(ctx, r.peer, tagData, comm.AsBytes(entered[:]))
	}
	left, err := machineTime()
	if err != nil {
		return err
	}
	if _, err := r.comm.Recv(ctx, r.peer, tagData, comm.AsBytes(entered[:])); err != nil {
		return err
	}
	if left < entered[0] {
		return fmt.Errorf("left a barrier %v before rank %d entered it", time.Duration(entered[0]-left), late)
	}
	return nil
}

// machineTime reads, in nanoseconds, a clock that never steps back and that both ranks share.
func machineTime() (int64, error) {
	var now unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return now.Nano(), err
}

// allreduceTrial changes and checks the first element in every iteration, and the rest at the end.
func (r *runner) allreduceTrial(ctx context.Context, c protocol.Command) (trial, error) {
	if err := r.prepare(c.Workload, true, true); err != nil {
		return trial{}, err
	}
	send, sendErr := comm.AsSlice[float64](r.send[:c.Size])
	recv, recvErr := comm.AsSlice[float64](r.recv[:c.Size])
	if err := errors.Join(sendErr, recvErr); err != nil {
		return trial{}, fmt.Errorf("allreduce needs a multiple of 8 bytes: %w", err)
	}
	return trial{
		run: func(iters int) error {
			for i := range iters {
				send[0] = float64(i + r.rank)
				if err := comm.Allreduce(ctx, r.comm, send, recv, comm.Sum[float64]); err != nil {
					return err
				}
				if want := float64(2*i + 1); recv[0] != want {
					return fmt.Errorf("element 0 of the sum is %v, want %v", recv[0], want)
				}
			}
			return nil
		},
		refresh: func() {
			for i := range send {
				send[i] = term(c.Seed, r.rank, i)
			}
		},
		check: func() error { return checkSums(recv, c.Seed) },
	}, nil
}

// term is a rank's element i. Its sums are exact.
func term(seed uint32, rank, i int) float64 { return float64(seed) + float64(i*(rank+1)) }

// checkSums checks every element but the first, which belongs to the loop.
func checkSums(sums []float64, seed uint32) error {
	for i := 1; i < len(sums); i++ {
		if want := term(seed, 0, i) + term(seed, 1, i); sums[i] != want {
			return fmt.Errorf("element %d of the sum is %v, want %v", i, sums[i], want)
		}
	}
	return nil
}

// blocksTrial is an Allgather or an Alltoall. Block i of a rank's data is meant for rank i.
func (r *runner) blocksTrial(ctx context.Context, c protocol.Command) (trial, error) {
	if err := r.prepare(c.Workload, true, true); err != nil {
		return trial{}, err
	}
	call, send, recv, ours := r.comm.Alltoall, r.send[:2*c.Size], r.recv[:2*c.Size], r.rank
	if c.Op == protocol.Allgather {
		call, send, ours = r.comm.Allgather, send[:c.Size], 0
	}
	return trial{
		run: func(iters int) (err error) {
			for i := 0; i < iters && err == nil; i++ {
				err = call(ctx, send, recv)
			}
			return err
		},
		refresh: func() {
			for block := range 2 {
				fill(r.send[block*c.Size:][:c.Size], c.Seed, r.rank, block)
			}
		},
		check: func() error {
			want := make([]byte, len(recv))
			fill(want[:c.Size], c.Seed, 0, ours)
			fill(want[c.Size:], c.Seed, 1, ours)
			if !bytes.Equal(want, recv) {
				return errors.New("a block arrived with wrong bytes")
			}
			return nil
		},
	}, nil
}

func (r *runner) bcastTrial(ctx context.Context, c protocol.Command) (trial, error) {
	return trial{
		run: func(iters int) (err error) {
			for i := 0; i < 2*iters && err == nil; i++ {
				buf := r.recv
				if i%2 == r.rank {
					buf = r.send
				}
				err = r.comm.Bcast(ctx, i%2, buf[:c.Size])
			}
			return err
		},
		refresh: func() { fill(r.send[:c.Size], c.Seed, r.rank, 0); r.touched = 0 },
		check:   func() error { return r.check(c) },
	}, r.prepare(c.Workload, true, true)
}
