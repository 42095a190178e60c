package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// solverCells makes a solver's computing last about as long as its communication.
const solverCells = 4096

// neighbour returns the rank before this one for side 0, and the one after it for side 1.
func (r *runner) neighbour(side int) int {
	if side == 0 {
		return r.before(1)
	}
	return r.peer
}

// ringTrial exchanges a message with both neighbours in each iteration. The solver then computes,
// and sums one number over all ranks.
func (r *runner) ringTrial(ctx context.Context, c protocol.Command) (trial, error) {
	cells := slices.Repeat([]float64{1}, solverCells)
	ours, sum := make([]float64, 1), make([]float64, 1)
	return trial{
		run: func(iters int) (err error) {
			for i := 0; i < iters && err == nil; i++ {
				err = r.exchangeWithNeighbours(ctx, c.Workload, byte(i))
				if err == nil && c.Op == protocol.Solver {
					err = r.sumLines(ctx, ours, sum, float64(i)*smooth(cells))
				}
			}
			return err
		},
		refresh: func() { r.refreshSlots(c, stride(c.Size)) },
		check: func() error {
			return r.checkSlots(c, stride(c.Size), func(side int) (int, int) { return r.neighbour(side), 1 - side })
		},
	}, r.prepare(c.Workload, true, true)
}

// exchangeWithNeighbours sends slot n to the neighbour on side n, and receives that neighbour's
// message in slot n. The tag is the sender's side. The operation says how the rank waits.
func (r *runner) exchangeWithNeighbours(ctx context.Context, w protocol.Workload, stamp byte) error {
	requests := r.requests[:0]
	postsFirst := w.Op == protocol.Ring || w.Op == protocol.Solver
	for side := 0; postsFirst && side < 2; side++ {
		requests = append(requests, r.comm.Irecv(ctx, r.neighbour(side), firstSlotTag+1-side, slot(r.recv, w.Size, side)))
	}
	for side := range 2 {
		buf := slot(r.send, w.Size, side)
		writeLines(buf, stamp)
		requests = append(requests, r.comm.Isend(ctx, r.neighbour(side), firstSlotTag+side, buf))
	}
	for side := 0; !postsFirst && side < 2; side++ {
		if err := r.receiveBy(ctx, w.Op, r.neighbour(side), firstSlotTag+1-side, slot(r.recv, w.Size, side)); err != nil {
			return err
		}
	}
	if err := comm.WaitAll(requests...); err != nil {
		return err
	}
	r.touched += readLines(r.recv[:2*stride(w.Size)])
	return nil
}

// receiveBy waits for a message in a loop of Test, in a loop of Iprobe, or in Recv.
func (r *runner) receiveBy(ctx context.Context, op protocol.Op, from, tag int, buf []byte) (err error) {
	if op == protocol.RingTest {
		request := r.comm.Irecv(ctx, from, tag, buf)
		for done := false; !done && err == nil; {
			_, done, err = request.Test()
		}
		return err
	}
	for found := op != protocol.RingIprobe; !found && err == nil; {
		_, found, err = r.comm.Iprobe(from, tag)
	}
	if err == nil {
		_, err = r.comm.Recv(ctx, from, tag, buf)
	}
	return err
}

// smooth makes each cell the mean of itself and the one before, and returns the last. Each step
// needs the result of the previous one, so the loop takes as long in Go as in C.
func smooth(cells []float64) float64 {
	last := cells[0]
	for i, cell := range cells {
		last = (last + cell) / 2
		cells[i] = last
	}
	return last
}

// before returns the rank that is so many places before this one in the ring.
func (r *runner) before(places int) int { return (r.rank + r.comm.Size() - places) % r.comm.Size() }

// neighboursTrial has all of an iteration's requests in flight at once.
func (r *runner) neighboursTrial(ctx context.Context, c protocol.Command) (trial, error) {
	send, sendErr := r.heap.send.reserve(c.Size, nil)
	recv, recvErr := r.heap.recv.reserve(c.Window*stride(c.Size), nil)
	requests := make([]comm.Request, 0, 2*c.Window)
	return trial{
		run: func(iters int) (err error) {
			for i := 0; i < iters && err == nil; i++ {
				requests = requests[:0]
				for n := range c.Window {
					requests = append(requests,
						r.comm.Irecv(ctx, r.before(n+1), tagData, slot(recv, c.Size, n)),
						r.comm.Isend(ctx, (r.rank+n+1)%r.comm.Size(), tagData, send))
				}
				err = comm.WaitAll(requests...)
			}
			return err
		},
		refresh: func() { fill(send, c.Seed+uint32(r.rank), 0, 0) },
		check: func() error {
			want := make([]byte, c.Size)
			for n := range c.Window {
				fill(want, c.Seed+uint32(r.before(n+1)), 0, 0)
				if !bytes.Equal(want, slot(recv, c.Size, n)) {
					return fmt.Errorf("the message from rank %d arrived with wrong bytes", r.before(n+1))
				}
			}
			return nil
		},
	}, errors.Join(sendErr, recvErr)
}
