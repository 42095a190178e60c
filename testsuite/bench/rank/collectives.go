package main

import (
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

func (r *runner) dupTrial(ctx context.Context, _ protocol.Command) (trial, error) {
	return trial{run: func(iters int) error {
		for range iters {
			dup, err := r.comm.Dup(ctx)
			if err != nil {
				return err
			}
			if err := errors.Join(dup.Barrier(ctx), dup.Close()); err != nil {
				return err
			}
		}
		return nil
	}}, nil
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

// lineElements is the number of float64 in a cache line.
const lineElements = cacheLine / 8

// sumLines sets the first element of each cache line to base plus the rank, sums over all ranks,
// and checks those elements of the result.
func (r *runner) sumLines(ctx context.Context, send, recv []float64, base float64) error {
	for i := 0; i < len(send); i += lineElements {
		send[i] = base + float64(r.rank)
	}
	if err := comm.Allreduce(ctx, r.comm, send, recv, comm.Sum[float64]); err != nil {
		return err
	}
	ranks := float64(r.comm.Size())
	want := ranks*base + ranks*(ranks-1)/2
	for i := 0; i < len(recv); i += lineElements {
		if recv[i] != want {
			return fmt.Errorf("element %d of the sum is %v, want %v", i, recv[i], want)
		}
	}
	return nil
}

// allreduceTrial changes and checks one element of each cache line in every iteration, and the rest at the end.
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
		run: func(iters int) (err error) {
			for i := 0; i < iters && err == nil; i++ {
				err = r.sumLines(ctx, send, recv, float64(i))
			}
			return err
		},
		refresh: func() {
			for i := range send {
				send[i] = term(c.Seed, r.rank, i)
			}
		},
		check: func() error { return checkSums(recv, c.Seed, r.comm.Size()) },
	}, nil
}

// term is a rank's element i. Its sums are exact.
func term(seed uint32, rank, i int) float64 { return float64(seed) + float64(i*(rank+1)) }

// checkSums checks every element but the first of each cache line, which belongs to the loop.
func checkSums(sums []float64, seed uint32, ranks int) error {
	for i, sum := range sums {
		want := float64(ranks) * (term(seed, 0, i) + term(seed, ranks-1, i)) / 2
		if i%lineElements != 0 && sum != want {
			return fmt.Errorf("element %d of the sum is %v, want %v", i, sum, want)
		}
	}
	return nil
}

// blocksTrial is an Allgather or an Alltoall. Block i of a rank's data is meant for rank i.
func (r *runner) blocksTrial(ctx context.Context, c protocol.Command) (trial, error) {
	if err := r.prepare(c.Workload, true, true); err != nil {
		return trial{}, err
	}
	call, send, recv, ours := r.comm.Alltoall, r.send[:c.Window*c.Size], r.recv[:c.Window*c.Size], r.rank
	if c.Op == protocol.Allgather {
		call, send, ours = r.comm.Allgather, send[:c.Size], 0
	}
	return trial{
		run: func(iters int) (err error) {
			for i := 0; i < iters && err == nil; i++ {
				for at := 0; at < len(send); at += c.Size {
					writeLines(send[at:][:c.Size], byte(i))
				}
				err = call(ctx, send, recv)
				for at := 0; at < len(recv); at += c.Size {
					r.touched += readLines(recv[at:][:c.Size])
				}
			}
			return err
		},
		refresh: func() { r.refreshSlots(c, c.Size) },
		check:   func() error { return r.checkSlots(c, c.Size, func(from int) (int, int) { return from, ours }) },
	}, nil
}

func (r *runner) bcastTrial(ctx context.Context, c protocol.Command) (trial, error) {
	return trial{
		run: func(iters int) (err error) {
			send, recv := r.send[:c.Size], r.recv[:c.Size]
			for i := 0; i < 2*iters && err == nil; i++ {
				if root := i % 2; root == r.rank {
					writeLines(send, byte(i/2))
					err = r.comm.Bcast(ctx, root, send)
				} else {
					err = r.comm.Bcast(ctx, root, recv)
					r.touched += readLines(recv)
				}
			}
			return err
		},
		refresh: func() { r.refreshSlots(c, c.Size) },
		check:   func() error { return r.check(c) },
	}, r.prepare(c.Workload, true, true)
}
