//go:build linux

package e2e

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

func TestRequestsAdvanceWhileTheProgramComputes(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			const count, size = 12, 100 * kib // beyond the credit
			var requests []comm.Request
			var bufs [][]byte
			for tag := range count {
				bufs = append(bufs, r.buffer(size*(1+tag%3), tag%2 == 0))
				if r.Rank() == 0 {
					requests = append(requests, r.Isend(r.ctx, 1, tag, fill(bufs[tag], tag)))
				} else {
					requests = append(requests, r.Irecv(r.ctx, 0, tag, bufs[tag]))
				}
			}
			// Stats only looks: neither rank polls.
			r.eventually("every message has moved", func() bool {
				stats := r.Stats().Peers[1-r.Rank()]
				return stats.MessagesSent+stats.MessagesReceived == count
			})
			r.wait(requests...)
			for tag, buf := range bufs {
				r.ok(verify(buf, tag))
			}
		})
	})
}

func cpuTime(r rank) time.Duration {
	var usage syscall.Rusage
	r.ok(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// Each rank is idle in its own way, all during the same second.
func TestIdleRanksUseUnderOnePercent(t *testing.T) {
	t.Parallel()
	const window, waiters = time.Second, 1000
	onPaths(t, func(t *testing.T, p path) {
		t.Parallel()
		spawn(t, 5, p.with(knownLimits...), func(r rank) {
			r.barrier()
			ctx, cancel := context.WithCancel(r.ctx)
			defer cancel()
			var waits []func() error
			receive := func(from int) func() error {
				return func() error { _, err := r.Recv(ctx, from, 1, nil); return err }
			}
			switch r.Rank() {
			case 1:
				waits = append(waits, receive(comm.AnySource))
			case 2:
				for range waiters {
					waits = append(waits, receive(0))
				}
			case 3: // has run out of credit
				for range 8 {
					r.Isend(ctx, 0, 1, make([]byte, eagerLimit))
				}
				waits = append(waits, func() error { return r.Send(ctx, 0, 1, make([]byte, mib)) })
			case 4: // has a request, and does not wait for it
				r.Irecv(ctx, 0, 1, nil)
			}
			results := make(chan error, len(waits))
			for _, wait := range waits {
				go func() { results <- wait() }()
			}
			// The first window may include the cost of settling down.
			used := window
			for try := 0; try < 3 && used >= window/100; try++ {
				time.Sleep(window / 10)
				before := cpuTime(r)
				time.Sleep(window)
				used = cpuTime(r) - before
			}
			require.Less(t, used, window/100)
			require.Less(t, len(r.entries("/proc/self/task")), runtime.GOMAXPROCS(0)+20)
			cancel()
			for range waits {
				require.ErrorIs(t, <-results, context.Canceled)
			}
			r.barrier()
		})
	}, pathSM, pathAuto)
}

func TestSendAndRecvAllocateNothing(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector makes sync.Pool drop what it is given")
	}
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			runs := scaled(30, 20) // more than the allocations of a thread that the runtime starts
			for range 200 {        // connects, and gets the fast boxes
				r.barrier()
			}
			memory := map[bool][]byte{false: r.buffer(300*kib, false), true: r.buffer(300*kib, true)}
			for _, s := range allStyles() {
				if s.allocSource != s.allocTarget || s.immediate != s.cancellable {
					continue
				}
				for _, size := range []int{8, 4 * kib, 64 * kib, 300 * kib}[:scaled(4, 3)] {
					buf := memory[s.allocSource][:size]
					roundTrip := func() {
						_, err := r.transfer(s, buf)
						r.ok(err)
						if r.Rank() == 0 {
							_, err = r.Recv(r.ctx, 1, 0, nil)
						} else {
							err = r.Send(r.ctx, 0, 0, nil)
						}
						r.ok(err)
					}
					// A first use, or a connection's set-up in the background, may spoil one
					// measurement. An allocation per message would spoil both.
					allocs := min(testing.AllocsPerRun(runs, roundTrip), testing.AllocsPerRun(runs, roundTrip))
					require.Zero(t, allocs, "%d bytes, %+v", size, s)
				}
			}
		})
	})
}

func TestOneProcessorKeepsEverythingRunning(t *testing.T) {
	spawn(t, 4, pathAuto.with(), func(r rank) {
		runtime.GOMAXPROCS(1)
		r.together(4, func(tag int) error {
			for i := range 50 {
				send := r.Isend(r.ctx, (r.Rank()+1)%4, tag, pattern(100, i))
				buf := make([]byte, 100)
				if _, err := r.Recv(r.ctx, (r.Rank()+3)%4, tag, buf); err != nil {
					return err
				}
				if _, err := send.Wait(); err != nil {
					return err
				}
				if err := verify(buf, i); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// The receiver only ever takes messages that have arrived already, so it never waits.
func TestLongSendAdvancesBesideReceivesThatNeverWait(t *testing.T) {
	const short = 2500
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with("comm_credit", "4m"), func(r rank) { // room for all the short ones
			ctx, buf := context.Background(), make([]byte, scaled(48, 4)*mib)
			if r.Rank() == 0 {
				receiver := r.pidFrom(1)
				fill(buf, 1) // now, so that it takes none of the time that the short ones last
				for range short {
					r.ok(r.Send(ctx, 1, 1, nil))
				}
				r.notify(1)
				r.await(1)
				r.ok(r.Send(ctx, 1, 2, buf))
				r.ok(syscall.Kill(receiver, syscall.SIGUSR1))
				return
			}
			sent := make(chan os.Signal, 1)
			signal.Notify(sent, syscall.SIGUSR1)
			r.sendPID(0)
			r.await(0)
			long := r.Irecv(ctx, 0, 2, buf)
			r.notify(0)
			for taken := 0; len(sent) == 0; taken++ {
				require.Less(t, taken, short, "the long message waits for the short ones to run out")
				_, err := r.Recv(ctx, 0, 1, nil)
				r.ok(err)
				for start := time.Now(); time.Since(start) < 400*time.Microsecond; { //nolint:revive // the program's own work
				}
			}
			r.wait(long)
			r.ok(verify(buf, 1))
		})
	}, mainPaths...)
}
