//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/testsuite/commtest"
)

func TestThousandWaitersTakeNoThreads(t *testing.T) {
	t.Parallel()
	const waiters, processors = 1000, 2
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			pid := r.swapPIDs()
			if r.Rank() == 1 {
				r.expose(make([]byte, 8), pool.Read, 0)
				r.await(0)
				return
			}
			runtime.GOMAXPROCS(processors)
			key, long := r.keyFrom(1), make([]byte, mib)
			thaw := r.freeze(pid)
			before := len(r.entries("/proc/self/task"))
			ctx, cancel := context.WithCancel(r.ctx)
			defer cancel()
			calls := []func() error{
				func() error { _, err := r.Recv(ctx, 1, 1, nil); return err },
				func() error { _, err := r.Irecv(ctx, comm.AnySource, 1, nil).Wait(); return err },
				func() error { _, err := r.Probe(ctx, 1, 1); return err },
				func() error { return r.Send(ctx, 1, 1, long) },
				func() error { return r.Get(ctx, key, 0, make([]byte, 8)) },
			}
			results := make(chan error, waiters)
			for i := range waiters {
				go func() { results <- calls[i%len(calls)]() }()
			}
			r.awaitPending(fmt.Sprintf(" %d pending", waiters))
			// The runtime starts a few threads whenever it pleases.
			require.LessOrEqual(t, len(r.entries("/proc/self/task")), before+processors+8)
			cancel()
			for range waiters {
				require.ErrorIs(t, <-results, context.Canceled)
			}
			thaw()
			r.notify(1)
		})
	}, pathSM, pathAuto, pathTCP)
}

// onOneCore confines every rank to the same core, and to one running goroutine.
func onOneCore(int) error { return bindToOneProcessor(0) }

// The ranks pass messages without a pause until, in each of them, a bystander has
// been woken often enough by a timer and the network poller, and has collected garbage.
func TestCrowdedRanksKeepTimersAndGoroutinesRunning(t *testing.T) {
	const ranks, wakeups = 6, 10
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, ranks, append(p.with(), commtest.BeforeInit(onOneCore)), func(r rank) {
			in, out, err := os.Pipe()
			r.ok(err)
			var finished atomic.Int64
			failure := make(chan error, 1)
			r.barrier()
			go func() {
				var err error
				for i := 0; i < wakeups && err == nil; i++ {
					time.AfterFunc(time.Millisecond, func() { _, _ = out.Write([]byte{1}) })
					_, err = in.Read(make([]byte, 1))
				}
				runtime.GC()
				failure <- errors.Join(err, in.Close(), out.Close())
				finished.Store(1)
			}()
			for round, total := 0, []int64{0}; total[0] < ranks; round++ {
				size := []int{8, 40 * kib}[round%2]
				send := r.Isend(r.ctx, (r.Rank()+1)%ranks, 0, pattern(size, round))
				r.expect((r.Rank()+ranks-1)%ranks, 0, size, round)
				r.wait(send)
				r.ok(comm.Allreduce(r.ctx, r.Comm, []int64{finished.Load()}, total, comm.Sum))
			}
			r.ok(<-failure)
		})
	}, pathSM, pathAuto, pathTCP)
}
