//go:build linux

package e2e

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

// derive wraps the result of Split or its like.
func (r rank) derive(c *comm.Comm, err error) rank {
	r.t.Helper()
	r.ok(err)
	return rank{c, r.t, r.ctx}
}

func (r rank) worldRanks() (ranks []int) {
	for i := range r.Size() {
		ranks = append(ranks, r.WorldRank(i))
	}
	return ranks
}

func (r rank) sum(value int) int {
	r.t.Helper()
	sum := []int{value}
	r.ok(comm.Allreduce(r.ctx, r.Comm, sum, sum, comm.Sum))
	return sum[0]
}

func TestSplitNumbersByKeyAndThenByRank(t *testing.T) {
	onPaths(t, func(t *testing.T, p path) {
		run(t, 7, p.with(), func(r rank) {
			color, key := []int{0, 1, 0, 1, 0, -1, 0}[r.Rank()], []int{5, 0, 1, 0, 1, 0, -3}[r.Rank()]
			part := r.derive(r.Split(r.ctx, color, key))
			if color < 0 {
				require.Nil(t, part.Comm)
			} else {
				members := [][]int{{6, 2, 4, 0}, {1, 3}}[color]
				require.Equal(t, members, part.worldRanks())
				require.Equal(t, r.Rank(), members[part.Rank()])
				require.Equal(t, []int{12, 4}[color], part.sum(r.Rank()))

				previous := (part.Rank() + part.Size() - 1) % part.Size()
				send := part.Isend(r.ctx, (part.Rank()+1)%part.Size(), 3, pattern(200*kib, part.Rank()))
				require.Equal(t, previous, part.expect(comm.AnySource, comm.AnyTag, 200*kib, previous).Source)
				r.wait(send)
			}
			require.Equal(t, r.worldRanks(), r.derive(r.SplitHost(r.ctx)).worldRanks())
			r.barrier()
		})
	}, mainPaths...)
}

func TestCommunicatorsDoNotShareMessages(t *testing.T) {
	onPaths(t, func(t *testing.T, p path) {
		run(t, 2, p.with(), func(r rank) {
			for round := range 50 {
				dup := r.derive(r.Dup(r.ctx))
				if r.Rank() == 0 {
					r.ok(dup.Send(r.ctx, 1, 0, pattern(8, round)))
					r.ok(dup.Send(r.ctx, 1, 0, pattern(30*kib, -1))) // never received, and far over the credit in all
					r.ok(r.Send(r.ctx, 1, 0, pattern(8, 1000+round)))
					r.await(1)
				} else {
					r.expect(comm.AnySource, comm.AnyTag, 8, 1000+round)
					dup.expect(comm.AnySource, comm.AnyTag, 8, round)
					r.notify(0)
				}
				r.ok(dup.Close())
			}
		})
	}, mainPaths...)
}

func TestCollectivesOnSeveralCommunicatorsRunAtOnce(t *testing.T) {
	onPaths(t, func(t *testing.T, p path) {
		run(t, 3, p.with(), func(r rank) {
			var dups [4]*comm.Comm
			for i := range dups {
				dups[i] = r.derive(r.Dup(r.ctx)).Comm
			}
			r.together(len(dups), func(i int) error {
				for step := range 30 {
					sum := slices.Repeat([]int{i*100 + step}, 1+step*step*20)
					if err := comm.Allreduce(r.ctx, dups[i], sum, sum, comm.Sum); err != nil {
						return err
					}
					if want := 3 * (i*100 + step); slices.Min(sum) != want || slices.Max(sum) != want {
						return fmt.Errorf("step %d on communicator %d gave a wrong sum", step, i)
					}
				}
				return nil
			})
			r.barrier()
		})
	}, mainPaths...)
}

func TestMakingAndClosingCommunicatorsLeaksNothing(t *testing.T) {
	t.Parallel()
	spawn(t, 3, pathAuto.with(), func(r rank) {
		cycle := func(n int) int {
			for range n {
				dup := r.derive(r.Dup(r.ctx))
				child := dup.derive(dup.Split(r.ctx, r.Rank()%2, 0))
				r.ok(dup.Close())
				child.barrier()
				r.ok(child.Close())
			}
			r.barrier()
			runtime.GC() // a sync.Pool is empty after two
			return liveHeap()
		}
		before := cycle(300)
		require.Less(t, cycle(scaled(3000, 500))-before, 64*kib)
	})
}

func TestClosingADerivedCommunicator(t *testing.T) {
	onPaths(t, func(t *testing.T, p path) {
		run(t, 2, p.with(), func(r rank) {
			reversed := r.derive(r.Split(r.ctx, 0, -r.Rank()))
			if r.Rank() == 0 {
				pending := reversed.Irecv(r.ctx, 0, 0, nil)
				r.ok(reversed.Send(r.ctx, 0, 1, pattern(8, 1)))
				r.ok(reversed.Close())
				_, err := pending.Wait()
				require.ErrorIs(t, err, comm.ErrClosed)
				require.ErrorIs(t, reversed.Barrier(r.ctx), comm.ErrClosed)
			} else {
				_, err := reversed.Recv(r.ctx, 1, 0, nil)
				r.gone(err, 1)
				reversed.expect(1, 1, 8, 1)
				r.gone(reversed.Barrier(r.ctx), 1)
			}
			last := r.derive(r.Dup(r.ctx))
			last.barrier()
			r.ok(r.Close())
			require.ErrorIs(t, last.Send(r.ctx, 0, 0, nil), comm.ErrClosed)
		})
	}, mainPaths...)
}

func TestDeathFailsOnlyTheCommunicatorsThatHoldTheRank(t *testing.T) {
	t.Parallel()
	const ranks, victim = 6, 4
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, ranks, p.withDeathOf(victim), func(r rank) {
			half, all := r.derive(r.Split(r.ctx, r.Rank()/3, 0)), r.derive(r.Dup(r.ctx))
			if r.Rank() == victim {
				for peer := range ranks - 1 {
					r.await((victim + 1 + peer) % ranks)
				}
				die()
			}
			wildcard := half.Irecv(r.ctx, comm.AnySource, 0, nil)
			r.notify(victim)
			_, err := r.Recv(r.ctx, victim, 0, nil)
			r.gone(err, victim)
			if r.Rank() < 3 {
				require.Equal(t, 3, half.sum(1))
				r.ok(half.Send(r.ctx, (r.Rank()+1)%3, 0, nil))
				r.wait(wildcard)
			} else {
				status, err := wildcard.Wait()
				r.gone(err, 1)
				require.Equal(t, 1, status.Source)
				r.gone(half.Barrier(r.ctx), 1)
			}

			living := r.derive(all.Shrink(r.ctx))
			require.Equal(t, []int{0, 1, 2, 3, 5}, living.worldRanks())
			require.Equal(t, 11, living.sum(r.Rank()))
		})
	}, mainPaths...)
}

func TestAnySourceDialsOnlyMembers(t *testing.T) {
	run(t, 8, pathAuto.with(), func(r rank) {
		pair := r.derive(r.Split(r.ctx, r.Rank()/2, 0))
		send := pair.Isend(r.ctx, 1-pair.Rank(), 0, nil)
		pair.expect(comm.AnySource, 0, 0, 0)
		r.wait(send)
		if r.Rank() == 0 { // which neither Init nor a collective call joins to rank 5
			require.Empty(t, r.Stats().Peers[5].Transport)
		}
		r.barrier()
	})
}

func TestShrinkReleasesEveryOtherCall(t *testing.T) {
	onPaths(t, func(t *testing.T, p path) {
		run(t, 4, p.with(), func(r rank) {
			dup := r.derive(r.Dup(r.ctx))
			r.barrier()
			switch r.Rank() {
			case 0:
				// The others wait for word that this first try has given up.
				ctx, cancel := context.WithTimeout(r.ctx, time.Millisecond)
				defer cancel()
				_, err := dup.Shrink(ctx)
				require.ErrorIs(t, err, context.DeadlineExceeded)
				r.notify(1)
			case 1:
				_, err := dup.Recv(r.ctx, 2, 0, nil)
				require.ErrorIs(t, err, comm.ErrBroken)
				r.await(0)
			case 2:
				require.ErrorIs(t, dup.Barrier(r.ctx), comm.ErrBroken)
			case 3:
				require.ErrorIs(t, dup.Send(r.ctx, 2, 1, make([]byte, 4*mib)), comm.ErrBroken)
			}
			require.ErrorIs(t, dup.Send(r.ctx, 0, 0, nil), comm.ErrBroken)
			require.Equal(t, 4, r.derive(dup.Shrink(r.ctx)).sum(1))
			r.barrier()
		})
	}, mainPaths...)
}
