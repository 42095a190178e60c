//go:build linux

package e2e

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/commtest"
)

func barrierOn(ctx context.Context, c *comm.Comm) error { return c.Barrier(ctx) }

// receiveForever waits for a message that nobody sends.
func receiveForever(ctx context.Context, c *comm.Comm) error {
	_, err := c.Recv(ctx, c.Rank(), 0, nil)
	return err
}

func (r rank) fails(want error, requests ...comm.Request) {
	r.t.Helper()
	for _, request := range requests {
		_, err := request.Wait()
		require.ErrorIs(r.t, err, want, "rank %d", r.Rank())
	}
}

// startStuck returns a Start that is running and cannot succeed, and one that is queued behind it.
func (r rank) startStuck(ctx context.Context) (running, queued comm.Request) {
	begun := make(chan struct{})
	running = r.Start(ctx, func(ctx context.Context, c *comm.Comm) error {
		close(begun)
		return receiveForever(ctx, c)
	})
	queued = r.Start(r.ctx, barrierOn)
	<-begun
	r.barrier()
	return running, queued
}

// onDups runs each case on a duplicate of its own, in one job of four processes for each path.
func onDups(t *testing.T, cases ...func(world, c rank)) {
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 4, p.with(), func(r rank) {
			r.barrier()
			others := goleak.IgnoreCurrent()
			for _, run := range cases {
				c := r.derive(r.Dup(r.ctx))
				run(r, c)
				r.barrier()
				r.ok(c.Close())
			}
			r.ok(r.Close())
			r.ok(goleak.Find(others))
		})
	}, mainPaths...)
}

func TestStartsRunInOrderBesideOtherCalls(t *testing.T) {
	many := func(_, c rank) {
		sums, requests, ran := make([]int, 200), make([]comm.Request, 200), 0
		for i := range requests {
			if i == 50*c.Rank() { // so the ranks differ in how many Starts precede this call
				c.barrier()
			}
			requests[i] = c.Start(c.ctx, func(ctx context.Context, c *comm.Comm) error {
				ran++
				return comm.Allreduce(ctx, c, []int{ran}, sums[i:i+1], comm.Sum)
			})
		}
		c.ok(comm.WaitAll(requests...))
		for i, sum := range sums {
			require.Equal(t, 4*(i+1), sum)
		}
	}
	nested := func(_, c rank) {
		c.wait(c.Start(c.ctx, func(ctx context.Context, c *comm.Comm) error {
			inner := c.Start(ctx, barrierOn)
			return errors.Join(c.Barrier(ctx), comm.WaitAll(inner))
		}))
	}
	waits := func(_, c rank) {
		requests := []comm.Request{c.Irecv(c.ctx, c.Rank(), 0, nil), c.Start(c.ctx, barrierOn)}
		index, _, err := comm.WaitAny(c.ctx, requests)
		c.ok(err)
		require.Equal(t, 1, index)
		c.ok(c.Send(c.ctx, c.Rank(), 0, nil))
		c.wait(requests[0])
		for polled, done := c.Start(c.ctx, barrierOn), false; !done; {
			_, done, err = polled.Test()
			c.ok(err)
		}
	}
	onDups(t, many, nested, waits)
}

func TestAStartThatFailsEndsTheOthers(t *testing.T) {
	recovers := func(c rank) {
		c.fails(comm.ErrBroken, c.Start(c.ctx, barrierOn))
		c.barrier()
		ok, err := c.Agree(c.ctx, true) // so that no Shrink breaks the Barrier
		c.ok(err)
		require.True(t, ok)
		fresh := c.derive(c.Shrink(c.ctx))
		fresh.wait(fresh.Start(c.ctx, barrierOn))
	}
	failing := func(text string, f func() error) func(_, c rank) {
		return func(_, c rank) {
			_, err := c.Start(c.ctx, func(ctx context.Context, c *comm.Comm) error {
				if c.Rank() == 2 {
					return f()
				}
				return c.Barrier(ctx)
			}).Wait()
			require.ErrorContains(t, err, text)
			require.Equal(t, c.Rank() != 2, errors.Is(err, comm.ErrBroken), "%v", err)
			recovers(c)
		}
	}
	cancelledFirst := func(_, c rank) {
		if c.Rank() == 2 {
			ctx, cancel := context.WithCancel(c.ctx)
			cancel()
			c.fails(context.Canceled, c.Start(ctx, barrierOn))
		}
		c.barrier()
		if c.Rank() != 2 {
			c.fails(comm.ErrBroken, c.Start(c.ctx, barrierOn))
		}
		recovers(c)
	}
	cancelled := func(whileQueued bool) func(_, c rank) {
		return func(_, c rank) {
			first, cancelFirst := context.WithCancel(c.ctx)
			defer cancelFirst()
			last, cancelLast := context.WithCancel(c.ctx)
			defer cancelLast()
			running, queued := c.startStuck(first)
			switch {
			case c.Rank() != 2:
				c.fails(comm.ErrBroken, running)
			case whileQueued:
				request := c.Start(last, barrierOn)
				cancelLast()
				c.fails(context.Canceled, request)
				c.fails(comm.ErrBroken, running)
			default:
				cancelFirst()
				c.fails(context.Canceled, running)
			}
			c.fails(comm.ErrBroken, queued)
			recovers(c)
		}
	}
	timedOut := func(_, c rank) {
		ctx, cancel := context.WithTimeout(c.ctx, 0)
		defer cancel()
		_, err := c.Start(ctx, barrierOn).Wait()
		if !errors.Is(err, comm.ErrBroken) { // another rank's deadline may be heard of first
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorContains(t, err, "Start")
		}
		recovers(c)
	}
	onDups(t, timedOut,
		failing("out of paper", func() error { return errors.New("out of paper") }),
		failing("out of ink", func() error { panic("out of ink") }),
		failing("Goexit", func() error { runtime.Goexit(); return nil }),
		cancelledFirst, cancelled(true), cancelled(false))
}

func TestShrinkRevokeAndCloseEndStarts(t *testing.T) {
	stuck := func(world, c rank) []comm.Request {
		running, queued := c.startStuck(c.ctx)
		world.barrier()
		return []comm.Request{running, queued}
	}
	shrink := func(world, c rank) {
		if requests := stuck(world, c); c.Rank() != 1 {
			c.fails(comm.ErrBroken, requests...)
		}
		fresh := c.derive(c.Shrink(c.ctx))
		fresh.wait(fresh.Start(c.ctx, barrierOn))
		c.fails(comm.ErrBroken, c.Start(c.ctx, barrierOn))
	}
	revoke := func(world, c rank) {
		requests := stuck(world, c)
		if c.Rank() == 1 {
			c.Revoke(nil)
		}
		c.fails(comm.ErrBroken, requests...)
	}
	closing := func(world, c rank) {
		requests := stuck(world, c)
		c.ok(c.Close())
		c.fails(comm.ErrClosed, append(requests, c.Start(c.ctx, barrierOn))...)
	}
	closingAlone := func(_, c rank) {
		if c.Rank() == 1 {
			request := c.Start(c.ctx, barrierOn)
			c.ok(c.Close())
			c.fails(comm.ErrClosed, request)
		}
	}
	leftPending := func(world, _ rank) {
		requests := stuck(world, world.derive(world.Dup(world.ctx)))
		t.Cleanup(func() {
			for _, request := range requests { // the job has closed by now
				_, err := request.Wait()
				require.Error(t, err)
			}
		})
	}
	onDups(t, shrink, revoke, closing, closingAlone, leftPending)
}

func TestAStartHasBegunOnOneProcessor(t *testing.T) {
	// The runtime preempts a goroutine for the collector, or once its time slice is over, even if the
	// process was not running for most of that. The slice may have begun in the round before. So the
	// collector is off, and a round counts only if it and that one together took less than a slice.
	const timeSlice = 10 * time.Millisecond
	spawn(t, 1, nil, func(r rank) {
		runtime.GOMAXPROCS(1)
		r.wait(r.Start(r.ctx, barrierOn))
		debug.SetGCPercent(-1)
		late := 0
		for rounds, previous := 0, (time.Time{}); rounds < 2000; {
			var begun atomic.Bool
			start := time.Now()
			request := r.Start(r.ctx, func(context.Context, *comm.Comm) error { begun.Store(true); return nil })
			inTime := begun.Load()
			if time.Since(previous) < timeSlice {
				rounds++
				if !inTime {
					late++
				}
			}
			previous = start
			r.wait(request)
		}
		require.Less(t, late, 5, "only a preemption may hold one back")
	})
}

func TestRevokeReachesWhatDerives(t *testing.T) {
	cause := errors.New("out of paper")
	revoked := func(err error) {
		require.ErrorIs(t, err, comm.ErrBroken)
		require.ErrorContains(t, err, cause.Error())
	}
	grid := func(world, c rank) {
		middle := c.derive(c.Dup(c.ctx))
		row, column := c.derive(middle.Split(c.ctx, c.Rank()/2, 0)), c.derive(c.Split(c.ctx, c.Rank()%2, 0))
		for range 40 { // enough to change over to shared memory
			column.barrier()
		}
		c.ok(row.Send(c.ctx, 1-row.Rank(), 5, pattern(kib, 5)))
		row.barrier()
		world.barrier()
		c.ok(middle.Close())
		world.barrier()
		switch c.Rank() {
		case 0:
			c.Revoke(cause)
		case 1:
			_, err := c.Split(c.ctx, 0, 0)
			revoked(err)
		case 2:
			revoked(column.Barrier(c.ctx))
		}
		revoked(receiveForever(c.ctx, row.Comm))
		revoked(column.Barrier(c.ctx))
		row.expect(1-row.Rank(), 5, kib, 5)
	}
	notThroughShrink := func(_, c rank) {
		fresh := c.derive(c.Shrink(c.ctx))
		child := c.derive(fresh.Dup(c.ctx))
		c.Revoke(cause)
		revoked(c.Barrier(c.ctx))
		fresh.barrier()
		child.barrier()
	}
	notUpwards := func(_, c rank) {
		child := c.derive(c.Dup(c.ctx))
		c.barrier()
		if c.Rank() == 3 {
			child.Revoke(cause)
		}
		revoked(receiveForever(c.ctx, child.Comm))
		c.barrier()
	}
	onDups(t, grid, notThroughShrink, notUpwards)
}

func (r rank) agrees(vote, want bool) {
	r.t.Helper()
	got, err := r.Agree(r.ctx, vote)
	r.ok(err)
	require.Equal(r.t, want, got, "rank %d", r.Rank())
}

func TestAgree(t *testing.T) {
	votes := func(_, c rank) {
		for against := range 5 {
			c.agrees(c.Rank() != against, against == 4)
		}
	}
	intact := func(world, c rank) {
		votes(world, c)
		c.barrier()
	}
	broken := func(world, c rank) {
		c.Revoke(nil)
		votes(world, c)
	}
	repeated := func(_, c rank) {
		if c.Rank() == 1 {
			ctx, cancel := context.WithCancel(c.ctx)
			cancel()
			_, err := c.Agree(ctx, false)
			require.ErrorIs(t, err, context.Canceled)
		}
		c.barrier()
		c.agrees(true, false)
		c.agrees(true, true)
	}
	besideShrink := func(world, c rank) {
		shrunk := make(chan error)
		go func() {
			_, err := c.Shrink(c.ctx)
			shrunk <- err
		}()
		votes(world, c)
		c.ok(<-shrunk)
	}
	onDups(t, intact, broken, repeated, besideShrink)
}

func TestDumpNamesStartAndAgree(t *testing.T) {
	t.Parallel()
	spawn(t, 2, nil, func(r rank) {
		if r.Rank() == 1 {
			r.await(0)
		}
		started, agreed := r.Start(r.ctx, barrierOn), make(chan error)
		go func() {
			_, err := r.Agree(r.ctx, true)
			agreed <- err
		}()
		if r.Rank() == 0 {
			r.awaitPending("rank 1, Barrier, collective call 1 in a Start of communicator 1")
			r.awaitPending("rank 1, Agree")
			r.notify(1)
		}
		r.wait(started)
		r.ok(<-agreed)
	})
}

func TestStartAndAgreeOutliveADeath(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 4, append(p.with(), commtest.ExpectDeath(0)), func(r rank) {
			unused := r.derive(r.Dup(r.ctx))
			_, err := r.Start(r.ctx, func(ctx context.Context, c *comm.Comm) error {
				if c.Rank() == 0 {
					die()
				}
				return c.Barrier(ctx)
			}).Wait()
			require.True(t, errors.Is(err, comm.ErrPeerGone) || errors.Is(err, comm.ErrBroken), "%v", err)
			_, err = unused.Start(r.ctx, barrierOn).Wait()
			require.True(t, errors.Is(err, comm.ErrPeerGone) || errors.Is(err, comm.ErrBroken), "%v", err)
			r.agrees(true, true)
			r.agrees(r.Rank() != 3, false)
			fresh := r.derive(r.Shrink(r.ctx))
			require.Equal(t, []int{1, 2, 3}, fresh.worldRanks())
			fresh.wait(fresh.Start(r.ctx, barrierOn))
			fresh.agrees(true, true)
		})
	}, mainPaths...)
}
