package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

const (
	tagData = 1
	tagSync = 2
)

// A trial is one command's loop, with its buffers in place. Every rank calls each step, in this order.
type trial struct {
	run     func(iters int) error  // the loop: once to warm up, and again, timed, after refresh
	refresh func()                 // optional: makes new data, so that only the timed loop can satisfy check
	path    func() (string, error) // optional: names the way that the timed loop took
	lap     func() time.Duration   // optional: the figure to report in place of the mean
	check   func() error           // optional
	close   func() error           // optional
}

// trials holds the set-up of each operation.
var trials = map[protocol.Op]func(*runner, context.Context, protocol.Command) (trial, error){
	protocol.PingPong:   (*runner).messageTrial,
	protocol.Tail:       (*runner).messageTrial,
	protocol.Stream:     (*runner).messageTrial,
	protocol.AnySource:  (*runner).messageTrial,
	protocol.Probe:      (*runner).messageTrial,
	protocol.Mixed:      (*runner).messageTrial,
	protocol.Threads:    (*runner).messageTrial,
	protocol.Duplex:     (*runner).messageTrial,
	protocol.Burst:      (*runner).messageTrial,
	protocol.Exchange:   (*runner).messageTrial,
	protocol.Tags:       (*runner).messageTrial,
	protocol.Late:       (*runner).messageTrial,
	protocol.Beside:     (*runner).besideTrial,
	protocol.Struct:     (*runner).structTrial,
	protocol.Ring:       (*runner).ringTrial,
	protocol.RingRecv:   (*runner).ringTrial,
	protocol.RingTest:   (*runner).ringTrial,
	protocol.RingIprobe: (*runner).ringTrial,
	protocol.Solver:     (*runner).ringTrial,
	protocol.Neighbours: (*runner).neighboursTrial,
	protocol.Halo:       (*runner).haloTrial,
	protocol.Barrier:    (*runner).barrierTrial,
	protocol.Ibarrier:   (*runner).ibarrierTrial,
	protocol.Dup:        (*runner).dupTrial,
	protocol.Allreduce:  (*runner).allreduceTrial,
	protocol.Allgather:  (*runner).blocksTrial,
	protocol.Alltoall:   (*runner).blocksTrial,
	protocol.Bcast:      (*runner).bcastTrial,
	protocol.Handover:   (*runner).handoverTrial,
	protocol.Get:        (*runner).accessTrial,
	protocol.Put:        (*runner).accessTrial,
	protocol.FetchAdd:   (*runner).accessTrial,
}

// runner is one rank's state.
type runner struct {
	comm       *comm.Comm
	rank, peer int // the peer is the next rank

	heap, shared struct{ send, recv arena }
	scratch      arena
	frames       map[int][]byte // by size

	frameSize  int  // if positive, every handover is of this size
	localCopy  bool // a copy within the process stands in for Get or a message
	byKey      bool // Put and Get take a key, not a Remote
	oneThread  bool // one goroutine does the work of many
	bareLine   bool // a shared cache line stands in for a message
	plainBytes bool // a struct's bytes stand in for the struct
	greeted    int  // messages that every rank sends every other before the work begins
	pair       bool // the ranks after 1 are idle
	waiter     bool // a goroutine waits in such a receive
	posted     int  // receives that no message matches

	send, recv []byte // the current command's buffers
	requests   []comm.Request
	touched    uint64          // the sum of the bytes that readLines has seen
	laps       []time.Duration // of each iteration, if the operation is tail
}

// measure warms up, times the command's loop and checks what arrived.
func (r *runner) measure(ctx context.Context, c protocol.Command) (reply protocol.Reply, err error) {
	setUp, ok := trials[c.Op]
	if !ok {
		return reply, fmt.Errorf("unknown operation %q", c.Op)
	}
	t, err := setUp(r, ctx, c)
	if err != nil {
		return reply, err
	}
	if t.close != nil {
		defer func() { err = errors.Join(err, t.close()) }()
	}
	if err := t.run(c.Warmup); err != nil {
		return reply, err
	}
	if t.refresh != nil {
		t.refresh()
	}
	r.touched = 0
	if err := r.meet(ctx); err != nil {
		return reply, err
	}
	start := time.Now()
	if err := t.run(c.Iters); err != nil {
		return reply, err
	}
	reply = protocol.Reply{Kind: protocol.Done, Value: int64(time.Since(start))}
	if t.lap != nil {
		reply.Lap = t.lap()
	}

	if t.path != nil {
		if reply.Text, err = t.path(); err != nil {
			return reply, err
		}
	}
	if err := r.meet(ctx); err != nil {
		return reply, err
	}
	if t.check != nil {
		err = t.check()
	}
	return reply, err
}

func (r *runner) messageTrial(ctx context.Context, c protocol.Command) (trial, error) {
	loop, oneWay := patterns[c.Op], c.Op == protocol.Stream || c.Op == protocol.Burst
	var lap func() time.Duration
	switch {
	case r.bareLine:
		return r.lineTrial(ctx)
	case r.localCopy:
		return r.copyTrial(c)
	case r.oneThread:
		loop, c.Window = oneThreadFor(c.Window), 1
	case c.Op == protocol.Tail:
		r.laps = make([]time.Duration, max(c.Iters, c.Warmup))
		lap = func() time.Duration { return slices.Sorted(slices.Values(r.laps[:c.Iters]))[c.Iters*99/100] }
		for i := range r.laps {
			r.laps[i] = 1 // takes the page faults now
		}
	}
	sending, receiving := !oneWay || r.rank == 0, !oneWay || r.rank == 1
	return trial{
		run: func(iters int) error { return loop(r, ctx, c.Workload, iters) },
		lap: lap,
		refresh: func() {
			if sending {
				r.refreshSlots(c, stride(c.Size))
			}
		},
		path: func() (string, error) { return r.copyPath(ctx, c.Size, oneWay) },
		check: func() error {
			if !receiving {
				return nil
			}
			return r.check(c)
		},
	}, r.prepare(c.Workload, sending, receiving)
}

// copyPath names the path that the loop's messages took. Stats knows only the last message's,
// and a one-way loop ends with an empty reply, so there one more message goes to a spare slot.
func (r *runner) copyPath(ctx context.Context, size int, oneWay bool) (string, error) {
	var err error
	switch {
	case oneWay && r.rank == 0:
		err = r.comm.Send(ctx, r.peer, tagData, r.send[:size])
	case oneWay:
		_, err = r.comm.Recv(ctx, r.peer, tagData, r.recv[len(r.recv)-stride(size):][:size])
	}
	return r.comm.Stats().Peers[r.peer].CopyPath, err
}

// prepare sizes the buffers. The receive buffer ends with a spare slot for copyPath.
func (r *runner) prepare(w protocol.Workload, sending, receiving bool) (err error) {
	arenas, from := &r.heap, (*comm.Comm)(nil)
	if w.Alloc {
		arenas, from = &r.shared, r.comm
	}
	if sending {
		if r.send, err = arenas.send.reserve(w.Window*stride(w.Size), from); err != nil {
			return err
		}
	}
	if receiving {
		if r.recv, err = arenas.recv.reserve((w.Window+1)*stride(w.Size), from); err != nil {
			return err
		}
	}
	if len(r.requests) != 2*w.Window {
		r.requests = make([]comm.Request, 2*w.Window)
	}
	return nil
}

// meet returns once the ranks are running. The first round trip wakes a sleeper.
func (r *runner) meet(ctx context.Context) (err error) {
	if r.comm.Size() > 2 && !r.pair {
		return r.comm.Barrier(ctx)
	}
	for turn := r.rank; turn < r.rank+4 && err == nil; turn++ {
		if turn%2 == 0 {
			err = r.comm.Send(ctx, r.peer, tagSync, nil)
		} else {
			_, err = r.comm.Recv(ctx, r.peer, tagSync, nil)
		}
	}
	return err
}
