package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// A pattern is a loop of messages between two ranks. It leaves the peer's slots of r.send in r.recv.
type pattern func(r *runner, ctx context.Context, w protocol.Workload, iters int) error

var patterns = map[protocol.Op]pattern{
	protocol.PingPong:  (*runner).pingPong,
	protocol.AnySource: (*runner).pingPong,
	protocol.Tail:      (*runner).timedPingPong,
	protocol.Probe:     (*runner).varyingPingPong,
	protocol.Mixed:     (*runner).varyingPingPong,
	protocol.Threads:   (*runner).threads,
	protocol.Duplex:    (*runner).duplex,
	protocol.Stream:    (*runner).stream,
	protocol.Burst:     (*runner).burst,
	protocol.Exchange:  (*runner).exchange,
	protocol.Tags:      (*runner).exchange,
	protocol.Late:      (*runner).late,
}

// firstSlotTag begins the tags of a pattern that gives each slot its own.
const firstSlotTag = 10

func (r *runner) pingPong(ctx context.Context, w protocol.Workload, iters int) error {
	send, recv, source := r.send[:w.Size], r.recv[:w.Size], r.peer
	if w.Op == protocol.AnySource {
		source = comm.AnySource
	}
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
			if _, err := r.comm.Recv(ctx, source, tagData, recv); err != nil {
				return err
			}
			if w.Touch {
				r.touched += readLines(recv)
			}
		}
	}
	return nil
}

func (r *runner) timedPingPong(ctx context.Context, w protocol.Workload, iters int) error {
	start, last := time.Now(), time.Duration(0)
	for i := range iters {
		if err := r.pingPong(ctx, w, 1); err != nil {
			return err
		}
		if r.rank == 0 {
			now := time.Since(start)
			r.laps[i], last = now-last, now
		}
	}
	return nil
}

func (r *runner) stream(ctx context.Context, w protocol.Workload, iters int) (err error) {
	for i := 0; i < iters && err == nil; i++ {
		for n := range w.Window {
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
		if err := comm.WaitAll(r.requests[:w.Window]...); err != nil {
			return err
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

// varyingPingPong probes, or changes its size. The last message has the full size.
func (r *runner) varyingPingPong(ctx context.Context, w protocol.Workload, iters int) (err error) {
	for left := iters - 1; left >= 0 && err == nil; left-- {
		size := w.Size
		if w.Op == protocol.Mixed {
			size = (size - left*7919%size) >> (left % 8)
		}
		for sender := 0; sender < 2 && err == nil; sender++ {
			if sender == r.rank {
				err = r.comm.Send(ctx, r.peer, tagData, r.send[:size])
				continue
			}
			status := comm.Status{Size: w.Size}
			if w.Op == protocol.Probe {
				status, err = r.comm.Probe(ctx, r.peer, comm.AnyTag)
			}
			if err == nil {
				_, err = r.comm.Recv(ctx, r.peer, tagData, r.recv[:status.Size])
			}
		}
	}
	return err
}

func (r *runner) threads(ctx context.Context, w protocol.Workload, iters int) error {
	errs := make([]error, w.Window)
	var threads sync.WaitGroup
	for n := range w.Window {
		threads.Go(func() {
			send, recv := slot(r.send, w.Size, n), slot(r.recv, w.Size, n)
			var err error
			for turn := r.rank; turn < r.rank+2*iters && err == nil; turn++ {
				if turn%2 == 0 {
					err = r.comm.Send(ctx, r.peer, firstSlotTag+n, send)
				} else {
					_, err = r.comm.Recv(ctx, r.peer, firstSlotTag+n, recv)
				}
			}
			errs[n] = err
		})
	}
	threads.Wait()
	return errors.Join(errs...)
}

func (r *runner) duplex(ctx context.Context, w protocol.Workload, iters int) error {
	sent := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < iters && err == nil; i++ {
			err = r.comm.Send(ctx, r.peer, tagData, r.send[:w.Size])
		}
		sent <- err
	}()
	for range iters {
		if _, err := r.comm.Recv(ctx, r.peer, tagData, r.recv[:w.Size]); err != nil {
			return err
		}
	}
	return <-sent
}

// oneThreadFor returns a ping-pong with as many messages as some threads would send.
func oneThreadFor(threads int) pattern {
	return func(r *runner, ctx context.Context, w protocol.Workload, iters int) error {
		return r.pingPong(ctx, w, threads*iters)
	}
}

func (r *runner) burst(ctx context.Context, w protocol.Workload, iters int) (err error) {
	for i := 0; i < iters && err == nil; i++ {
		for n := 0; n < w.Window && err == nil; n++ {
			if r.rank == 0 {
				err = r.comm.Send(ctx, r.peer, tagData, slot(r.send, w.Size, n))
			} else {
				_, err = r.comm.Recv(ctx, r.peer, tagData, slot(r.recv, w.Size, n))
			}
		}
		switch {
		case err != nil:
		case r.rank == 0:
			_, err = r.comm.Recv(ctx, r.peer, tagSync, nil)
		default:
			err = r.comm.Send(ctx, r.peer, tagSync, nil)
		}
	}
	return err
}

func (r *runner) exchange(ctx context.Context, w protocol.Workload, iters int) error {
	tagStep := 0
	if w.Op == protocol.Tags {
		tagStep = 1
	}
	for i := range iters {
		for k := range w.Window {
			n := k + tagStep*(w.Window-1-2*k)
			r.requests[k] = r.comm.Irecv(ctx, r.peer, firstSlotTag+n*tagStep, slot(r.recv, w.Size, n))
		}
		for n := range w.Window {
			buf := slot(r.send, w.Size, n)
			if w.Touch {
				writeLines(buf, byte(i))
			}
			r.requests[w.Window+n] = r.comm.Isend(ctx, r.peer, firstSlotTag+n*tagStep, buf)
		}
		if err := comm.WaitAll(r.requests...); err != nil {
			return err
		}
		if w.Touch {
			r.touched += readLines(r.recv[:w.Window*stride(w.Size)])
		}
	}
	return nil
}

func (r *runner) late(ctx context.Context, w protocol.Workload, iters int) (err error) {
	for i := 0; i < iters && err == nil; i++ {
		for n := range w.Window {
			r.requests[n] = r.comm.Isend(ctx, r.peer, tagData, slot(r.send, w.Size, n))
		}
		if err = r.comm.Send(ctx, r.peer, tagSync, nil); err == nil {
			_, err = r.comm.Recv(ctx, r.peer, tagSync, nil)
		}
		for n := 0; n < w.Window && err == nil; n++ {
			_, err = r.comm.Recv(ctx, r.peer, tagData, slot(r.recv, w.Size, n))
		}
		if err == nil {
			err = comm.WaitAll(r.requests[:w.Window]...)
		}
	}
	return err
}
