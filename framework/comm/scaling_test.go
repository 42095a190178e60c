package comm_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/commtest"
)

// The cost of an operation must not grow with unrelated work. Each scenario runs beside a
// little of that and beside a hundred times as much. The test compares the two costs, so the
// machine's speed does not matter, and the benchmark prints them:
//
//	go test ./framework/comm -run '^$' -bench Scaling

const (
	idleTag = 1 << 20

	growth = 100 // of the unrelated work
	// mostGrowth leaves room for cache misses, and none for a walk over that work.
	mostGrowth = 10
	batches    = 10
)

// A scenario runs on two ranks, beside n items of unrelated work. It calls timed with each
// batch of the part that counts, and how many operations that makes.
type scenario func(ctx context.Context, c *comm.Comm, n int, timed timer) error

type timer func(operations int, batch func() error) error

type scalingCase struct {
	name, transport string
	run             scenario
	few             int
}

var scalingCases = []scalingCase{
	{"alloc-beside-receives", "vader", allocBesideReceives(false), 200},
	{"alloc-after-receives", "vader", allocBesideReceives(true), 200},
	{"64KiB-beside-receives", "vader", messagesBesideReceives, 500},
	{"message-beside-probes", "vader", messagesBesideProbes, 50},
	{"posted-in-reverse", "vader", inReverse(true), 200},
	{"sent-in-reverse", "vader", inReverse(false), 200},
	{"sent-in-reverse-tcp", "tcp", inReverse(false), 100},
	{"close-beside-sends", "vader", closeBesideSends, 200},
	{"any-tag-after-probes", "vader", anyTagAfterProbes, 300},
}

// cost returns the nanoseconds for an operation on the slower rank. Each rank's best batch
// counts, since other processes can only add to a time. The credit is so small that even a
// few messages exceed it, and both sizes of a scenario take the same path.
func (s scalingCase) cost(tb testing.TB, n int) float64 {
	best := [2]float64{math.Inf(1), math.Inf(1)}
	commtest.Run(tb, 2, func(ctx context.Context, c *comm.Comm) error {
		return s.run(ctx, c, n, func(operations int, batch func() error) error {
			if err := c.Barrier(ctx); err != nil {
				return err
			}
			start := time.Now()
			err := batch()
			best[c.Rank()] = min(best[c.Rank()], float64(time.Since(start))/float64(operations))
			return errors.Join(err, c.Barrier(ctx))
		})
	}, commtest.WithParam("transport", s.transport), commtest.WithParam("comm_credit", "4k"))
	return max(best[0], best[1])
}

func TestCostDoesNotGrowWithUnrelatedWork(t *testing.T) {
	for _, s := range scalingCases {
		t.Run(s.name, func(t *testing.T) {
			// A busy machine can spoil a whole measurement, but a walk spoils every one.
			var ratios []float64
			for range 5 {
				ratio := s.cost(t, growth*s.few) / s.cost(t, s.few)
				if ratio < mostGrowth {
					return
				}
				ratios = append(ratios, ratio)
			}
			t.Errorf("beside %d times the work, an operation costs %.0f times as much", growth, ratios)
		})
	}
}

func BenchmarkScaling(b *testing.B) {
	for _, s := range scalingCases {
		for _, n := range []int{s.few, growth * s.few} {
			b.Run(fmt.Sprint(s.name, "/", n), func(b *testing.B) {
				best := math.Inf(1)
				for b.Loop() {
					best = min(best, s.cost(b, n))
				}
				b.ReportMetric(best, "ns/op")
			})
		}
	}
}

// repeat times batches of an operation.
func (timed timer) repeat(perBatch int, operation func() error) (err error) {
	for batch := 0; batch < batches && err == nil; batch++ {
		err = timed(perBatch, func() (err error) {
			for i := 0; i < perBatch && err == nil; i++ {
				err = operation()
			}
			return err
		})
	}
	return err
}

func pingPong(ctx context.Context, c *comm.Comm, size int) func() error {
	buf := make([]byte, size)
	return func() (err error) {
		if c.Rank() == 0 {
			err = c.Send(ctx, 1, 0, buf)
		}
		if _, recvErr := c.Recv(ctx, 1-c.Rank(), 0, buf); recvErr != nil || c.Rank() == 0 {
			return errors.Join(err, recvErr)
		}
		return c.Send(ctx, 0, 0, buf)
	}
}

// postIdle posts receives that nothing matches, until end is called.
func postIdle(ctx context.Context, c *comm.Comm, n int) (end func()) {
	ctx, cancel := context.WithCancel(ctx)
	requests := make([]comm.Request, n)
	for i := range requests {
		requests[i] = c.Irecv(ctx, 1-c.Rank(), idleTag+i, make([]byte, 8))
	}
	return sync.OnceFunc(func() {
		cancel()
		_ = comm.WaitAll(requests...) // each is cancelled
	})
}

func allocBesideReceives(ended bool) scenario {
	return func(ctx context.Context, c *comm.Comm, n int, timed timer) error {
		end := postIdle(ctx, c, n)
		defer end()
		if ended {
			end()
		}
		return timed.repeat(100, func() error {
			buf, err := c.Alloc(64)
			return errors.Join(err, c.Free(buf))
		})
	}
}

func messagesBesideReceives(ctx context.Context, c *comm.Comm, n int, timed timer) error {
	defer postIdle(ctx, c, n)()
	return timed.repeat(5, pingPong(ctx, c, 64<<10))
}

func messagesBesideProbes(ctx context.Context, c *comm.Comm, n int, timed timer) error {
	probing, cancel := context.WithCancel(ctx)
	var probes sync.WaitGroup
	defer probes.Wait()
	defer cancel()
	for i := range n {
		probes.Go(func() {
			_, _ = c.Probe(probing, 1-c.Rank(), idleTag+i)
		})
	}
	for waiting := false; !waiting; time.Sleep(time.Millisecond) {
		var dump strings.Builder
		if err := errors.Join(ctx.Err(), c.Dump(&dump)); err != nil {
			return err
		}
		waiting = strings.Contains(dump.String(), fmt.Sprintf(": %d pending", n))
	}
	return timed.repeat(20, pingPong(ctx, c, 8))
}

// sendIdle starts sends to the other rank, each with its own tag. Those that are still
// pending when end is called are cancelled.
func sendIdle(ctx context.Context, c *comm.Comm, n int) (end func()) {
	ctx, cancel := context.WithCancel(ctx)
	requests, buf := make([]comm.Request, n), make([]byte, 256)
	for i := range requests {
		requests[i] = c.Isend(ctx, 1-c.Rank(), idleTag+i, buf)
	}
	return func() {
		cancel()
		_ = comm.WaitAll(requests...) // most are cancelled
	}
}

func closeBesideSends(ctx context.Context, c *comm.Comm, n int, timed timer) error {
	const perBatch = 5
	dups := make([]*comm.Comm, batches*perBatch)
	for i := range dups {
		dup, err := c.Dup(ctx)
		if err != nil {
			return err
		}
		// One that was never used has no peer to look at.
		if err := pingPong(ctx, dup, 8)(); err != nil {
			return err
		}
		dups[i] = dup
	}
	defer sendIdle(ctx, c, n)()
	return timed.repeat(perBatch, func() error {
		dup := dups[0]
		dups = dups[1:]
		return dup.Close()
	})
}

// anyTagAfterProbes probes for the later half of the messages, and receives from the first on.
func anyTagAfterProbes(ctx context.Context, c *comm.Comm, n int, timed timer) error {
	defer sendIdle(ctx, c, n)()
	for i := n - 1; i >= n/2; i-- {
		if _, err := c.Probe(ctx, 1-c.Rank(), idleTag+i); err != nil {
			return err
		}
	}
	buf := make([]byte, 256)
	receive := func() error { return errorOf(c.Recv(ctx, 1-c.Rank(), comm.AnyTag, buf)) }
	for range 20 { // those within the credit would make the best batch
		if err := receive(); err != nil {
			return err
		}
	}
	return timed.repeat(10, receive)
}

// inReverse passes n messages, of which the first sent is the last received. Either the
// receives wait for the messages, or the messages, mostly beyond the credit, for them.
func inReverse(receivesFirst bool) scenario {
	return func(ctx context.Context, c *comm.Comm, n int, timed timer) error {
		requests, buf := make([]comm.Request, n), make([]byte, 8)
		return timed(n, func() (err error) {
			for tag := 0; tag < n && receivesFirst == (c.Rank() == 1); tag++ {
				if receivesFirst {
					requests[tag] = c.Irecv(ctx, 0, tag, nil)
				} else {
					requests[tag] = c.Isend(ctx, 1, tag, buf)
				}
			}
			if receivesFirst {
				err = c.Barrier(ctx)
			}
			for tag := n - 1; tag >= 0 && err == nil && receivesFirst == (c.Rank() == 0); tag-- {
				if receivesFirst {
					err = c.Send(ctx, 1, tag, nil)
				} else {
					_, err = c.Recv(ctx, 0, tag, buf)
				}
			}
			return errors.Join(err, comm.WaitAll(requests...))
		})
	}
}
