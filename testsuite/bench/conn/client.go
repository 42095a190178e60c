package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/testsuite/bench/internal/host"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// A client keeps each workload's connections from round to round, and shares none between
// workloads, so that what a connection learns about waiting comes from its own traffic.
type client struct {
	network
	callers map[protocol.Workload][]*caller
	clock   net.Conn // to cpuService
}

// measure warms up and times the command's loop. Every answer is checked.
func (c *client) measure(ctx context.Context, cmd protocol.Command) (protocol.Reply, error) {
	callers := c.callers[cmd.Workload]
	for len(callers) < cmd.Window {
		if cmd.Op == protocol.RPC && len(callers) > 0 {
			callers = append(callers, callers[0])
			continue
		}
		k, err := newCaller(ctx, c.network, cmd.Workload)
		if err != nil {
			return protocol.Reply{}, err
		}
		callers = append(callers, k)
	}
	c.callers[cmd.Workload] = callers
	if _, err := runAll(callers, cmd.Warmup, cmd.Pause); err != nil {
		return protocol.Reply{}, err
	}
	before, err := c.cpu(ctx)
	if err != nil {
		return protocol.Reply{}, err
	}
	var elapsed time.Duration
	switch cmd.Op {
	case protocol.Bystander:
		elapsed, err = c.bystand(ctx, callers, cmd.Iters)
	case protocol.Work:
		elapsed, err = median(cmd.Iters, func() error { return callers[0].request(0) })
		elapsed -= time.Duration(cmd.Iters*cmd.Size) * time.Microsecond
	default:
		elapsed, err = runAll(callers, cmd.Iters, cmd.Pause)
	}
	if err != nil {
		return protocol.Reply{}, err
	}
	after, err := c.cpu(ctx)
	if err != nil {
		return protocol.Reply{}, err
	}
	return protocol.Reply{Kind: protocol.Done, Value: int64(elapsed), CPU: after - before, Text: callers[0].path()}, nil
}

// median returns the time of iters steps if each took the median time.
func median(iters int, step func() error) (time.Duration, error) {
	laps := make([]time.Duration, iters)
	for i := range laps {
		start := time.Now()
		if err := step(); err != nil {
			return 0, err
		}
		laps[i] = time.Since(start)
	}
	slices.Sort(laps)
	return laps[iters/2] * time.Duration(iters), nil
}

// bystand times the server's plain socket while the callers keep it busy.
func (c *client) bystand(ctx context.Context, callers []*caller, iters int) (time.Duration, error) {
	var stop atomic.Bool
	var all sync.WaitGroup
	errs := make([]error, len(callers))
	for i, k := range callers {
		all.Go(func() {
			for errs[i] == nil && !stop.Load() {
				errs[i] = k.request(0)
			}
		})
	}
	elapsed, err := median(iters, func() error { _, err := c.cpu(ctx); return err })
	stop.Store(true)
	all.Wait()
	return elapsed, errors.Join(append(errs, err)...)
}

// cpu is the CPU time of both processes so far.
func (c *client) cpu(ctx context.Context) (server time.Duration, err error) {
	if c.clock == nil {
		if c.clock, err = c.dial(ctx, cpuService); err != nil {
			return 0, err
		}
		if err := announce(c.clock, 1); err != nil {
			return 0, err
		}
	}
	if _, err := c.clock.Write([]byte{0}); err != nil {
		return 0, err
	}
	if err := binary.Read(c.clock, binary.LittleEndian, &server); err != nil {
		return 0, fmt.Errorf("reading the server's CPU time: %w", err)
	}
	own, err := host.ProcessCPU()
	return server + own, err
}

// runAll makes iters requests on every connection at once, and returns the time until the last answer.
func runAll(callers []*caller, iters int, pause time.Duration) (time.Duration, error) {
	if len(callers) == 1 {
		return callers[0].run(iters, pause)
	}
	if pause > 0 {
		return 0, fmt.Errorf("a pause needs one connection, not %d", len(callers))
	}
	errs := make([]error, len(callers))
	var all sync.WaitGroup
	start := time.Now()
	for i, k := range callers {
		all.Go(func() { _, errs[i] = k.run(iters, 0) })
	}
	all.Wait()
	return time.Since(start), errors.Join(errs...)
}

// run returns the time of iters requests, less the pauses before them.
func (k *caller) run(iters int, pause time.Duration) (time.Duration, error) {
	var elapsed time.Duration
	start := time.Now()
	for left := iters - 1; left >= 0; left-- {
		if pause > 0 {
			elapsed += time.Since(start)
			time.Sleep(pause)
			start = time.Now()
		}
		if err := k.request(left); err != nil {
			return 0, err
		}
	}
	return elapsed + time.Since(start), nil
}
