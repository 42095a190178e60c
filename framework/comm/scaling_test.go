package comm_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/commtest"
)

// These benchmarks show that the cost of an operation does not grow with unrelated work.
//
//	go test ./framework/comm -run '^$' -bench Scaling

const idleTag = 1 << 20

// A scenario runs on two ranks. It calls timed with the part that counts, and how many
// operations that makes.
type scenario func(ctx context.Context, c *comm.Comm, n int, timed func(operations int, f func() error) error) error

func BenchmarkScaling(b *testing.B) {
	for _, s := range []struct {
		name, transport string
		run             scenario
		few             int
	}{
		{"alloc-beside-receives", "vader", allocBesideReceives(false), 1000},
		{"alloc-after-receives", "vader", allocBesideReceives(true), 1000},
		{"64KiB-beside-receives", "vader", messagesBesideReceives, 1000},
		{"message-beside-probes", "vader", messagesBesideProbes, 100},
		{"posted-in-reverse", "vader", inReverse(true), 1000},
		{"sent-in-reverse", "vader", inReverse(false), 1000},
		{"sent-in-reverse-tcp", "tcp", inReverse(false), 1000},
	} {
		for _, n := range []int{s.few, 100 * s.few} {
			b.Run(fmt.Sprint(s.name, "/", n), func(b *testing.B) {
				var elapsed time.Duration
				var count int
				for b.Loop() {
					commtest.Run(b, 2, func(ctx context.Context, c *comm.Comm) error {
						return s.run(ctx, c, n, func(operations int, f func() error) error {
							err, start := c.Barrier(ctx), time.Now()
							if err = errors.Join(err, f(), c.Barrier(ctx)); c.Rank() == 0 {
								elapsed, count = elapsed+time.Since(start), count+operations
							}
							return err
						})
					}, commtest.WithParam("transport", s.transport))
				}
				b.ReportMetric(float64(elapsed)/float64(count), "ns/op")
			})
		}
	}
}

func repeat(times int, f func() error) (int, func() error) {
	return times, func() (err error) {
		for i := 0; i < times && err == nil; i++ {
			err = f()
		}
		return err
	}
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
	return func(ctx context.Context, c *comm.Comm, n int, timed func(int, func() error) error) error {
		end := postIdle(ctx, c, n)
		defer end()
		if ended {
			end()
		}
		return timed(repeat(20000, func() error {
			buf, err := c.Alloc(64)
			return errors.Join(err, c.Free(buf))
		}))
	}
}

func messagesBesideReceives(ctx context.Context, c *comm.Comm, n int, timed func(int, func() error) error) error {
	defer postIdle(ctx, c, n)()
	return timed(repeat(5000, pingPong(ctx, c, 64<<10)))
}

func messagesBesideProbes(ctx context.Context, c *comm.Comm, n int, timed func(int, func() error) error) error {
	probing, cancel := context.WithCancel(ctx)
	var started, probes sync.WaitGroup
	defer probes.Wait()
	defer cancel()
	started.Add(n)
	for i := range n {
		probes.Go(func() {
			started.Done()
			_, _ = c.Probe(probing, 1-c.Rank(), idleTag+i)
		})
	}
	started.Wait()
	return timed(repeat(100000, pingPong(ctx, c, 8)))
}

// inReverse passes n messages, of which the first sent is the last received. Either the
// receives wait for the messages, or the messages, mostly beyond the credit, for them.
func inReverse(receivesFirst bool) scenario {
	return func(ctx context.Context, c *comm.Comm, n int, timed func(int, func() error) error) error {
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
