//go:build linux

package e2e

import (
	"context"
	"errors"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/commtest"
)

func (p path) withDeathOf(ranks ...int) []commtest.Option {
	return append(p.with(knownLimits...), commtest.ExpectDeath(ranks...))
}

func TestDeathFailsWhatNeedsTheRankAndNothingElse(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 3, p.withDeathOf(1), func(r rank) {
			switch r.Rank() {
			case 1:
				r.Isend(r.ctx, 0, 4, r.buffer(mib, true)) // never completes
				r.await(0)
				die()
			case 2:
				r.await(0)
				r.expect(0, 0, mib, 3)
				r.ok(r.Send(r.ctx, 0, 0, pattern(mib, 4)))
				return
			}
			otherSend, otherReceive := r.Isend(r.ctx, 2, 0, pattern(mib, 3)), r.post(r.ctx, 2, 0)
			pending := []comm.Request{r.Irecv(r.ctx, 1, 0, nil), r.Isend(r.ctx, 1, 0, r.buffer(mib, true))}
			for range 8 { // the last of these are beyond the credit
				pending = append(pending, r.Isend(r.ctx, 1, 0, make([]byte, eagerLimit)))
			}
			r.notify(1)
			status, err := r.Probe(r.ctx, 1, 0)
			r.gone(err, 1)
			require.Equal(t, 1, status.Source)
			for i, request := range pending {
				_, err := request.Wait()
				if withinCredit := i >= 2 && i < 2+credit/eagerLimit; err != nil || !withinCredit {
					r.gone(err, 1)
				}
			}
			r.gone(r.Send(r.ctx, 1, 0, nil), 1)
			_, err = r.Recv(r.ctx, 1, 4, make([]byte, mib))
			r.gone(err, 1)
			require.True(t, r.Stats().Peers[1].Gone)
			r.notify(2)
			r.wait(otherSend)
			otherReceive.expect(mib, 4)
		})
	})
}

// Init joins a rank to only a few others. In a job of strangerRanks, none of the first three
// is joined to the stranger.
const strangerRanks, stranger = 8, 5

func (r rank) neverContacted(peer int) {
	r.t.Helper()
	require.Empty(r.t, r.Stats().Peers[peer].Transport, "rank %d is joined to rank %d", r.Rank(), peer)
}

func TestDeathOfARankNeverContacted(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, strangerRanks, p.withDeathOf(stranger), func(r rank) {
			calls := []func() error{
				func() error { _, err := r.Recv(r.ctx, stranger, 0, nil); return err },
				func() error { return r.Send(r.ctx, stranger, 0, nil) },
				func() error { _, err := r.Probe(r.ctx, comm.AnySource, 0); return err },
			}
			switch {
			case r.Rank() == stranger:
				die()
			case r.Rank() == stranger-1: // its neighbour, which tells the others when to begin
				_, err := r.Recv(r.ctx, stranger, 0, nil)
				r.gone(err, stranger)
				for peer := range calls {
					r.notify(peer)
				}
			case r.Rank() < len(calls):
				r.await(stranger - 1)
				r.neverContacted(stranger)
				r.gone(calls[r.Rank()](), stranger)
			}
			r.meet(stranger)
		})
	}, mainPaths...)
}

func TestSentMessagesOutliveTheSender(t *testing.T) {
	t.Parallel()
	sizes := []int{mib, 100 * kib, 0, 8, 5 * kib, 3}
	onPaths(t, func(t *testing.T, p path) {
		awaited := 1 // how many of the sends wait for their receives
		if p.mechanism == "cma" || p.mechanism == "xpmem" {
			awaited = 2
		}
		for end, opts := range map[string][]commtest.Option{"killed": p.withDeathOf(0), "closed": p.with(knownLimits...)} {
			t.Run(end, func(t *testing.T) {
				spawn(t, 2, opts, func(r rank) {
					if r.Rank() == 0 {
						for tag, size := range sizes {
							r.ok(r.Send(r.ctx, 1, tag, pattern(size, tag)))
						}
						if end == "killed" {
							die()
						}
						return
					}
					for tag, size := range sizes {
						if tag == awaited {
							r.eventually("the sender is gone", func() bool { return r.Stats().Peers[0].Gone })
						}
						r.expect([]int{0, comm.AnySource}[tag%2], comm.AnyTag, size, tag)
					}
					_, err := r.Recv(r.ctx, 0, comm.AnyTag, nil)
					r.gone(err, 0)
				})
			})
		}
	})
}

// written looks at a byte of a buffer that a receive is filling.
//
//go:norace
//go:noinline
func written(buf []byte, at int) bool { return buf[at] != 0 }

// The receiver stops the sender once the first bytes have come. If less than half has come by
// then, it kills the sender, and otherwise it tries again with the next message.
func TestDeathInMidStreamGivesNoHalfMessage(t *testing.T) {
	t.Parallel()
	const size = 32 * mib // far more than rings and sockets hold
	onPaths(t, func(t *testing.T, p path) {
		// A receiver that copies for itself may finish without the sender, at any moment.
		streamed := p.transport != "vader" || p.mechanism == "none"
		spawn(t, 2, p.withDeathOf(0), func(r rank) {
			buf := r.buffer(size, true)
			if r.Rank() == 0 {
				fill(buf, 1)
				r.sendPID(1)
				for {
					r.ok(r.Send(context.Background(), 1, 1, buf))
				}
			}
			pid := r.pidFrom(0)
			for {
				receive := r.Irecv(context.Background(), 0, 1, buf)
				for !written(buf, 0) {
					r.ok(r.ctx.Err())
					runtime.Gosched()
				}
				thaw := r.freeze(pid)
				if streamed && written(buf, size/2) {
					thaw()
					r.wait(receive)
					clear(buf)
					continue
				}
				r.ok(syscall.Kill(pid, syscall.SIGKILL))
				_, err := receive.Wait()
				if err == nil && !streamed {
					r.ok(verify(buf, 1))
				} else {
					r.gone(err, 0)
				}
				return
			}
		})
	})
}

func TestEachDeathFailsOneWildcardReceive(t *testing.T) {
	t.Parallel()
	spawn(t, 5, pathAuto.withDeathOf(1, 2), func(r rank) {
		r.barrier()
		switch r.Rank() {
		case 1, 2:
			r.await(0)
			die()
		case 3: // closes, which is no death
			return
		case 4:
			r.await(0)
			r.ok(r.Send(r.ctx, 0, 0, pattern(9, 9)))
			return
		}
		// One death finds a receive waiting, and the other waits for one.
		first, second := r.Irecv(r.ctx, comm.AnySource, 0, nil), r.Irecv(r.ctx, comm.AnySource, 0, make([]byte, 9))
		r.notify(1)
		status, err := first.Wait()
		r.gone(err, 1)
		require.Equal(t, 1, status.Source)
		r.eventually("rank 3 has closed", func() bool { return r.Stats().Peers[3].Gone })
		r.notify(4)
		r.wait(second)

		r.notify(2)
		r.eventually("rank 2 is dead", func() bool { return r.Stats().Peers[2].Gone })
		status, err = r.Recv(r.ctx, comm.AnySource, 0, nil)
		r.gone(err, 2)
		require.Equal(t, 2, status.Source)
		for range 2 { // and once rank 4 has closed, nobody is left
			_, err = r.Recv(r.ctx, comm.AnySource, 0, nil)
			require.ErrorIs(t, err, comm.ErrPeerGone)
			require.ErrorContains(t, err, "every other rank")
		}
	})
}

func TestCloseOfARankNeverContactedIsNoDeath(t *testing.T) {
	t.Parallel()
	spawn(t, strangerRanks, pathAuto.with(), func(r rank) {
		switch r.Rank() {
		case stranger:
			return
		case stranger - 1:
			_, err := r.Recv(r.ctx, stranger, 0, nil)
			r.gone(err, stranger)
			r.notify(0)
		case 1:
			r.await(0)
			r.ok(r.Send(r.ctx, 0, 0, pattern(9, 9)))
		case 0:
			r.await(stranger - 1)
			r.neverContacted(stranger)
			receive := r.post(r.ctx, comm.AnySource, 0)
			r.gone(r.Send(r.ctx, stranger, 0, nil), stranger)
			r.notify(1)
			receive.expect(9, 9)
		}
		r.meet(stranger)
	})
}

func TestDeathFailsTheBarrierOnEveryRank(t *testing.T) {
	t.Parallel()
	const ranks, victim = 7, 3
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, ranks, p.withDeathOf(victim), func(r rank) {
			if r.Rank() == victim {
				die()
			}
			for range 2 {
				r.gone(r.Barrier(r.ctx), victim)
			}
			// Nobody leaves before all have failed, so no failure is due to a Close.
			r.meet(victim)
		})
	}, pathSM, pathAuto, pathTCP)
}

func TestStoppedRankLosesNothing(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 3, p.with(), func(r rank) {
			switch r.Rank() {
			case 1:
				r.sendPID(0)
				for seed := range 10 {
					r.expect(0, 1, 100*kib, seed)
				}
				r.expect(0, 1, 9, 9) // and not the message that timed out
				return
			case 2:
				r.expect(0, 0, mib, 1)
				return
			}
			pid := r.pidFrom(1)
			r.freeze(pid)
			var sends []comm.Request
			for seed := range 10 {
				sends = append(sends, r.Isend(r.ctx, 1, 1, pattern(100*kib, seed)))
			}
			ctx, cancel := context.WithTimeout(r.ctx, 5*time.Millisecond)
			defer cancel()
			late := r.Send(ctx, 1, 1, make([]byte, mib))
			other := r.Send(r.ctx, 2, 0, pattern(mib, 1))
			r.ok(errors.Join(other, syscall.Kill(pid, syscall.SIGCONT)))
			require.ErrorIs(t, late, context.DeadlineExceeded)
			r.ok(r.Send(r.ctx, 1, 1, pattern(9, 9)))
			r.wait(sends...)
		})
	}, pathSM, pathAuto, pathTCP)
}
