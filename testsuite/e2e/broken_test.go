//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

// meet returns when every other rank, but those left out, has called it. It needs no
// collective call.
func (r rank) meet(without ...int) {
	r.t.Helper()
	for _, step := range []func(int){r.notify, r.await} {
		for peer := range r.Size() {
			if !slices.Contains(without, peer) {
				step(peer)
			}
		}
	}
}

// broken asserts that every collective call now fails, and names the first cause.
func (r rank) broken(cause string) {
	r.t.Helper()
	for _, call := range everyCollective(r, 8) {
		err := call(r.ctx)
		require.ErrorIs(r.t, err, comm.ErrBroken)
		require.ErrorContains(r.t, err, cause)
		for _, other := range []error{comm.ErrAborted, context.Canceled, context.DeadlineExceeded} {
			require.NotErrorIs(r.t, err, other)
		}
	}
}

func TestDeathInAReductionFailsEveryCollective(t *testing.T) {
	t.Parallel()
	const ranks, victim = 5, 3
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, ranks, p.withDeathOf(victim), func(r rank) {
			buf := make([]byte, 2*mib)
			op := func(acc, in []byte) {
				if r.Rank() == victim && len(acc) > kib { // not in the trial that identifies an operator
					die()
				}
				comm.Sum(acc, in)
			}
			r.gone(comm.Allreduce(r.ctx, r.Comm, buf, buf, op), victim)
			r.broken("gone")
			r.gone(r.Barrier(r.ctx), victim)
			r.meet(victim)
		})
	}, pathSM, pathAuto)
}

func TestCancelledCollectiveBreaksTheCommunicator(t *testing.T) {
	const ranks = 5
	for kind := range 8 {
		for _, looks := range []int{0, 1, 3, 12}[:scaled(4, 2)] {
			run(t, ranks, pathAuto.with(), func(r rank) {
				fuse, ctx, want := newFuse(looks, time.Minute), r.ctx, comm.ErrAborted
				defer fuse.cancel()
				if r.Rank() == (kind+looks)%ranks {
					ctx, want = fuse, context.Canceled
				}
				err := everyCollective(r, 140*kib)[kind](ctx)
				if err != nil || looks == 0 {
					require.ErrorIs(t, err, want, "call %d after %d looks", kind, looks)
				}
				// Messages go on, and tell every rank whether the call failed on any.
				failed := err != nil
				for peer := range ranks {
					r.ok(r.Send(r.ctx, peer, 0, fmt.Append(nil, failed)))
				}
				for peer := range ranks {
					failed = string(r.keyFrom(peer)) == "true" || failed
				}
				if failed {
					r.broken("context canceled")
				} else {
					r.barrier()
				}
				r.meet()
			})
		}
	}
}

func TestRepeatedAllreduceNeverMixesSteps(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 3, p.with(), func(r rank) {
			r.barrier()
			var err error
			for step, tries := 1, 0; !errors.Is(err, comm.ErrBroken); tries++ {
				require.Less(t, tries, 100000, "no call ever failed")
				ctx, sum := newFuse(1+(tries+7*r.Rank())%40, time.Minute), []int{step}
				if err = comm.Allreduce(ctx, r.Comm, sum, sum, comm.Sum); err == nil {
					require.Equal(t, 3*step, sum[0])
					step++
				}
				ctx.cancel()
			}
			r.meet()
		})
	}, mainPaths...)
}

func TestOverlappingCollectivesAreRefused(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			if r.Rank() == 1 {
				r.await(0)
				require.Error(t, r.Barrier(r.ctx))
			} else {
				first := make(chan error)
				go func() { first <- comm.Allreduce(r.ctx, r.Comm, []int{1}, []int{0}, comm.Sum) }()
				r.awaitPending("collective call")
				ctx, cancel := context.WithTimeout(r.ctx, 10*time.Second)
				defer cancel()
				err := comm.Allreduce(ctx, r.Comm, []int{2}, []int{0}, comm.Sum)
				require.ErrorIs(t, err, comm.ErrBroken)
				require.ErrorContains(t, err, "Dup")
				require.Error(t, <-first)
				r.notify(1)
			}
			r.broken("Dup")
			r.meet()
		})
	}, mainPaths...)
}

func TestFreeRefusesTheBufferOfAWaitingCollective(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			buf := r.buffer(100*kib, true)
			if r.Rank() == 1 {
				r.await(0)
				r.ok(r.Bcast(r.ctx, 1, fill(buf, 1)))
				return
			}
			done := make(chan error)
			go func() { done <- r.Bcast(r.ctx, 1, buf) }()
			r.awaitPending("collective call")
			require.ErrorContains(t, r.Free(buf), "still uses")
			r.notify(1)
			r.ok(errors.Join(<-done, verify(buf, 1)))
		})
	}, mainPaths...)
}

// Rank 0 cannot dial rank 4, which the barrier needs it to.
func TestCollectiveThatCannotConnectLeavesNobodyWaiting(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 8, p.with(), func(r rank) {
			if r.Rank() == 0 {
				defer r.useUpDescriptors()()
				r.notify(1)
			} else {
				r.await(r.Rank() - 1)
				if r.Rank() < 7 {
					r.notify(r.Rank() + 1)
				}
			}
			err := errors.Join(r.Barrier(r.ctx), r.Barrier(r.ctx))
			require.ErrorIs(t, err, comm.ErrBroken)
			require.ErrorContains(t, err, "RLIMIT_NOFILE")
			// Nobody leaves before all have failed, so no failure is due to a Close.
			for range r.Size() {
				r.notify((r.Rank() + 1) % 8)
				r.await((r.Rank() + 7) % 8)
			}
		})
	}, mainPaths...)
}

func TestPanicInAReductionFailsTheOtherRanks(t *testing.T) {
	run(t, 3, pathAuto.with(), func(r rank) {
		buf := []int{1}
		if r.Rank() == 1 {
			require.PanicsWithValue(t, "op", func() {
				_ = comm.Allreduce(r.ctx, r.Comm, buf, buf, func(_, _ []int) { panic("op") })
			})
		} else {
			require.ErrorIs(t, comm.Allreduce(r.ctx, r.Comm, buf, buf, comm.Sum), comm.ErrAborted)
		}
		r.broken("did not return")
		r.meet()
	})
}

func TestCollectiveThatTimesOutNamesWhomItAwaits(t *testing.T) {
	t.Parallel()
	spawn(t, 4, nil, func(r rank) {
		sum := make([]int64, 1)
		switch r.Rank() {
		case 0:
			r.awaitPending("message with no receive: rank 1, collective call")
			ctx, stop := r.timeoutWhenPending("waiting for a message: rank 2, Allreduce", 0)
			defer stop()
			err := comm.Allreduce(ctx, r.Comm, sum, sum, comm.Sum)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.EqualError(t, err, "comm: Allreduce: context deadline exceeded while waiting for rank 2, and through it for rank 3")
		case 1:
			require.ErrorContains(t, comm.Allreduce(r.ctx, r.Comm, sum, sum, comm.Sum), "while waiting for rank 2")
		}
		r.meet()
	})
}
