//go:build linux

package e2e

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

func TestShortLivedCommunicatorsLeaveNothingBehind(t *testing.T) {
	// Each takes a communicator, and returns the one for the next round.
	cases := []struct {
		name     string
		n, limit int
		step     func(c rank, round int) rank
	}{
		{"chain", scaled(8000, 500), 64 * kib, func(c rank, _ int) rank {
			child := c.duplicate()
			c.ok(c.Close())
			return child
		}},
		{"revoke", 500, 200 * kib, func(c rank, round int) rank {
			child := c.duplicate()
			if round%c.Size() == c.Rank() {
				child.Revoke(nil)
			}
			c.ok(child.Close())
			return c
		}},
		{"start", 500, 200 * kib, func(c rank, _ int) rank {
			child := c.duplicate()
			c.wait(child.Start(c.ctx, barrierOn))
			c.ok(child.Close())
			return c
		}},
		{"failed start", 500, 200 * kib, func(c rank, round int) rank {
			child := c.duplicate()
			if round%c.Size() == c.Rank() {
				c.fails(errors.ErrUnsupported, child.Start(c.ctx, func(context.Context, *comm.Comm) error { return errors.ErrUnsupported }))
			}
			c.ok(child.Close())
			return c
		}},
	}
	spawn(t, 2, pathAuto.with(), func(world rank) {
		for _, r := range cases {
			c := world.duplicate()
			heapAfter := func(n int) int {
				for round := range n {
					c = r.step(c, round)
				}
				world.barrier()
				return liveHeap()
			}
			before := heapAfter(100)
			require.Less(t, heapAfter(r.n)-before, r.limit, r.name)
			world.ok(c.Close())
		}
	})
}

// The chain has gaps in its serial numbers, where communicators were made that are no part of it.
func TestRevokeFollowsAChainAndNothingBesideIt(t *testing.T) {
	spawn(t, 2, pathAuto.with(), func(world rank) {
		for revoked := range 6 {
			chain, beside := []rank{world.duplicate()}, []rank{}
			for i := range 6 {
				if i%3 == 2 {
					beside = append(beside, world.duplicate())
				}
				chain = append(chain, chain[i].duplicate())
			}
			for _, c := range beside {
				c.Revoke(nil)
			}
			chain[6].barrier()
			world.barrier()
			if world.Rank() == 1 {
				world.ok(chain[revoked].Close())
			}
			world.barrier()
			if world.Rank() == 0 {
				chain[revoked].Revoke(nil)
			}
			for _, c := range chain[revoked+1:] {
				require.ErrorIs(t, receiveForever(c.ctx, c.Comm), comm.ErrBroken)
			}
			for _, c := range chain[:revoked] {
				c.barrier()
			}
		}
	})
}

// Ranks 1 and 3 have closed the communicator, and are stopped so that rank 0 cannot learn of that in time.
func TestRevokeOutlivesARankThatLeavesAtOnce(t *testing.T) {
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 4, p.with(), func(world rank) {
			pids := make([]int, world.Size())
			world.ok(comm.Allgather(world.ctx, world.Comm, []int{os.Getpid()}, pids))
			c := world.duplicate()
			if c.Rank()%2 == 1 {
				c.ok(c.Close())
			}
			if c.Rank() != 0 {
				world.notify(0)
			}
			switch c.Rank() {
			case 0:
				for other := 1; other < c.Size(); other++ {
					world.await(other)
				}
				defer world.freeze(pids[1])()
				defer world.freeze(pids[3])()
				c.Revoke(nil)
				c.ok(world.Close())
			case 2:
				_, err := c.Recv(c.ctx, 2, 0, nil)
				require.ErrorIs(t, err, comm.ErrBroken)
				world.notify(1)
				world.notify(3)
			default:
				world.await(2)
			}
		})
	}, mainPaths...)
}
