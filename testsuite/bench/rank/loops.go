package main

import (
	"context"
	"fmt"
	"time"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

const (
	tagData = 1
	tagSync = 2
)

// loops holds the timed loop of each operation.
var loops = map[protocol.Op]struct {
	run    func(r *runner, ctx context.Context, w protocol.Workload, iters int) error
	oneWay bool // only rank 1 receives
}{
	protocol.PingPong: {run: (*runner).pingPong},
	protocol.Stream:   {run: (*runner).stream, oneWay: true},
}

// runner is one rank's state.
type runner struct {
	comm       *comm.Comm
	rank, peer int

	heap, shared struct{ send, recv arena }
	scratch      arena

	send, recv []byte // the current command's buffers
	requests   []comm.Request
	touched    uint64 // the sum of the bytes that readLines has seen
}

// measure warms up, times the command's loop and checks what arrived.
func (r *runner) measure(ctx context.Context, c protocol.Command) (protocol.Reply, error) {
	var none protocol.Reply
	loop, ok := loops[c.Op]
	if !ok {
		return none, fmt.Errorf("unknown operation %q", c.Op)
	}
	sending, receiving := !loop.oneWay || r.rank == 0, !loop.oneWay || r.rank == 1
	if err := r.prepare(c.Workload, sending, receiving); err != nil {
		return none, err
	}
	if err := loop.run(r, ctx, c.Workload, c.Warmup); err != nil {
		return none, err
	}
	// New bytes after the warm-up, so that only the timed loop can satisfy the check.
	for w := 0; sending && w < c.Window; w++ {
		fill(slot(r.send, c.Size, w), c.Seed, r.rank, w)
	}
	r.touched = 0
	if err := r.meet(ctx); err != nil {
		return none, err
	}
	start := time.Now()
	if err := loop.run(r, ctx, c.Workload, c.Iters); err != nil {
		return none, err
	}
	reply := protocol.Reply{Kind: protocol.Done, Value: int64(time.Since(start))}

	path, err := r.copyPath(ctx, c.Size, loop.oneWay)
	if err != nil {
		return none, err
	}
	reply.Text = path
	if err := r.meet(ctx); err != nil {
		return none, err
	}
	if receiving {
		err = r.check(c)
	}
	return reply, err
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
	if len(r.requests) != w.Window {
		r.requests = make([]comm.Request, w.Window)
	}
	return nil
}

// meet returns once both ranks are running. The first round trip wakes a sleeper.
func (r *runner) meet(ctx context.Context) (err error) {
	for turn := r.rank; turn < r.rank+4 && err == nil; turn++ {
		if turn%2 == 0 {
			err = r.comm.Send(ctx, r.peer, tagSync, nil)
		} else {
			_, err = r.comm.Recv(ctx, r.peer, tagSync, nil)
		}
	}
	return err
}

func (r *runner) pingPong(ctx context.Context, w protocol.Workload, iters int) error {
	send, recv := r.send[:w.Size], r.recv[:w.Size]
	for i := range iters {
		for sender := range 2 {
			if sender == r.rank {
				if w.Touch {
					writeLines(send, byte(i))
				}
				if err := r.comm.Send(ctx, r.peer, tagData, send); err != nil {
					return err
				}
				continue
			}
			if _, err := r.comm.Recv(ctx, r.peer, tagData, recv); err != nil {
				return err
			}
			if w.Touch {
				r.touched += readLines(recv)
			}
		}
	}
	return nil
}

func (r *runner) stream(ctx context.Context, w protocol.Workload, iters int) (err error) {
	for i := 0; i < iters && err == nil; i++ {
		for n := range r.requests {
			if r.rank == 0 {
				buf := slot(r.send, w.Size, n)
				if w.Touch {
					writeLines(buf, byte(i))
				}
				r.requests[n] = r.comm.Isend(ctx, r.peer, tagData, buf)
			} else {
				r.requests[n] = r.comm.Irecv(ctx, r.peer, tagData, slot(r.recv, w.Size, n))
			}
		}
		for n := range r.requests {
			if _, err := r.requests[n].Wait(); err != nil {
				return err
			}
		}
		if r.rank == 0 {
			_, err = r.comm.Recv(ctx, r.peer, tagSync, nil)
			continue
		}
		if w.Touch {
			r.touched += readLines(r.recv[:w.Window*stride(w.Size)])
		}
		err = r.comm.Send(ctx, r.peer, tagSync, nil)
	}
	return err
}
