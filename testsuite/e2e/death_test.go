//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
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
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 3, p.withDeathOf(1), func(r rank) {
			switch r.Rank() {
			case 1:
				r.Isend(r.ctx, 0, 4, r.buffer(mib, true)) // never completes
				r.await(0)
				die()
			case 2:
				r.expect(0, 0, mib, 3)
				return
			}
			pending := []comm.Request{r.Irecv(r.ctx, 1, 0, nil), r.Isend(r.ctx, 1, 0, r.buffer(mib, true))}
			for range 8 { // the last of these are held
				pending = append(pending, r.Isend(r.ctx, 1, 0, make([]byte, eagerLimit)))
			}
			r.notify(1)
			status, err := r.Probe(r.ctx, 1, 0)
			r.gone(err, 1)
			require.Equal(t, 1, status.Source)
			for _, i := range []int{0, 1, len(pending) - 1} {
				_, err := pending[i].Wait()
				r.gone(err, 1)
			}
			r.gone(r.Send(r.ctx, 1, 0, nil), 1)
			_, err = r.Recv(r.ctx, 1, 4, make([]byte, mib))
			r.gone(err, 1)
			require.True(t, r.Stats().Peers[1].Gone)
			r.ok(r.Send(r.ctx, 2, 0, pattern(mib, 3)))
		})
	})
}

func TestDeathOfARankNeverContacted(t *testing.T) {
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 4, p.withDeathOf(3), func(r rank) {
			if r.Rank() == 3 {
				die()
			}
			var err error
			switch r.Rank() {
			case 0:
				_, err = r.Recv(r.ctx, 3, 0, nil)
			case 1:
				err = r.Send(r.ctx, 3, 0, make([]byte, mib))
			case 2:
				_, err = r.Probe(r.ctx, comm.AnySource, 0)
			}
			r.gone(err, 3)
		})
	}, pathSM, pathAuto, pathTCP)
}

func TestSentMessagesOutliveTheSender(t *testing.T) {
	sizes := []int{mib, 0, 8, 5 * kib, 100 * kib, 3}
	onPaths(t, func(t *testing.T, p path) {
		for _, end := range []string{"killed", "closed"} {
			t.Run(end, func(t *testing.T) {
				spawn(t, 2, p.withDeathOf(0), func(r rank) {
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
						if tag == 1 && p.mechanism != "cma" && p.mechanism != "xpmem" { // where long sends wait for their receives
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

func TestDeathInMidStreamGivesNoHalfMessage(t *testing.T) {
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.withDeathOf(0), func(r rank) {
			buf := r.buffer(2*mib, true)
			for seed := 0; ; seed++ {
				if r.Rank() == 0 {
					send := r.Isend(context.Background(), 1, 0, fill(buf, seed))
					if seed == 3 {
						time.AfterFunc(50*time.Microsecond, die)
					}
					r.wait(send)
				} else if _, err := r.Recv(context.Background(), 0, 0, buf); err != nil {
					r.gone(err, 0)
					return
				} else {
					r.ok(verify(buf, seed))
				}
			}
		})
	})
}

func TestEachDeathFailsOneWildcardReceive(t *testing.T) {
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
	spawn(t, 3, pathAuto.with(), func(r rank) {
		switch r.Rank() {
		case 1:
			r.await(0)
			r.ok(r.Send(r.ctx, 0, 0, pattern(9, 9)))
		case 0:
			r.eventually("rank 2 has closed", func() bool { return r.Stats().Peers[2].Gone })
			receive := r.Irecv(r.ctx, comm.AnySource, 0, make([]byte, 9))
			r.notify(1)
			r.wait(receive)
			r.gone(r.Send(r.ctx, 2, 0, nil), 2)
		}
	})
}

func TestDeathFailsTheBarrierOnEveryRank(t *testing.T) {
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
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 3, p.with(), func(r rank) {
			switch r.Rank() {
			case 1:
				r.ok(r.Send(r.ctx, 0, 0, []byte(strconv.Itoa(os.Getpid()))))
				r.ok(syscall.Kill(os.Getpid(), syscall.SIGSTOP))
				for seed := range 10 {
					r.expect(0, 1, 100*kib, seed)
				}
				return
			case 2:
				r.expect(0, 0, mib, 1)
				return
			}
			text := make([]byte, 20)
			status, err := r.Recv(r.ctx, 1, 0, text)
			r.ok(err)
			pid, err := strconv.Atoi(string(text[:status.Size]))
			r.ok(err)
			r.eventually("rank 1 has stopped", func() bool {
				stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
				return err == nil && strings.Contains(string(stat), ") T ")
			})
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
			r.wait(sends...)
		})
	}, pathSM, pathAuto, pathTCP)
}
