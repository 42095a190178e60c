//go:build linux

package e2e

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

// In each case only rank 0 still has the communicator that it revokes, and no other rank shares a derived one with it.
func TestRevokeReachesRanksThatHaveClosedIt(t *testing.T) {
	cause := errors.New("out of paper")
	revoke := func(knowsOfClosing, closesAtOnce bool) func(world, c rank) {
		return func(world, c rank) {
			middle, unrelated := c.derive(c.Dup(c.ctx)), world.duplicate()
			alone := c.derive(middle.Split(c.ctx, c.Rank(), 0))
			world.barrier()
			c.ok(middle.Close())
			if c.Rank() != 0 {
				c.ok(c.Close())
			}
			world.barrier()
			if c.Rank() == 0 {
				for other := 1; other < c.Size() && knowsOfClosing; other++ {
					_, err := c.Recv(c.ctx, other, 0, nil)
					c.gone(err, other)
				}
				c.Revoke(cause)
				if closesAtOnce {
					c.ok(c.Close())
				}
			}
			err := receiveForever(c.ctx, alone.Comm)
			require.ErrorIs(t, err, comm.ErrBroken)
			require.ErrorContains(t, err, cause.Error())
			unrelated.barrier()
		}
	}
	onDups(t, revoke(true, false), revoke(false, false), revoke(false, true))
}

func TestAStartNeedsOnlyTheRanksThatItsFunctionDoes(t *testing.T) {
	// Rank 0 sends to rank 1, and the others take no part.
	pair := func(ctx context.Context, c *comm.Comm) (err error) {
		switch c.Rank() {
		case 0:
			_, err = c.Issend(ctx, 1, 0, nil).Wait()
		case 1:
			_, err = c.Recv(ctx, 0, 0, nil)
		}
		return err
	}
	nested := func(ctx context.Context, c *comm.Comm) error { return comm.WaitAll(c.Start(ctx, pair)) }
	othersAfterwards := func(f func(context.Context, *comm.Comm) error) func(_, c rank) {
		return func(_, c rank) {
			if c.Rank() < 2 {
				c.wait(c.Start(c.ctx, f))
			}
			c.barrier()
			if c.Rank() >= 2 {
				c.wait(c.Start(c.ctx, f))
			}
			c.wait(c.Start(c.ctx, barrierOn))
		}
	}
	// The failure must pass ranks 1 and 3, which have started nothing.
	failurePassesOthers := func(_, c rank) {
		switch c.Rank() {
		case 0:
			c.fails(errors.ErrUnsupported, c.Start(c.ctx, func(context.Context, *comm.Comm) error { return errors.ErrUnsupported }))
		case 2:
			c.fails(comm.ErrBroken, c.Start(c.ctx, receiveForever))
		}
		c.barrier()
	}
	onDups(t, othersAfterwards(pair), othersAfterwards(nested), failurePassesOthers)
}

// The limit has room for one communicator's memory, and the broken ones stay open.
func TestABrokenCommunicatorGivesItsSharedMemoryBack(t *testing.T) {
	t.Parallel()
	spawn(t, 3, pathAuto.with("coll_shared_limit", "1m"), func(world rank) {
		for _, how := range []string{"revoke", "cancel", "shrink"} {
			c := world.duplicate()
			require.Equal(t, "sm", c.changeOver(), "before %s", how)
			world.barrier()
			switch {
			case how == "shrink":
				c.derive(c.Shrink(c.ctx))
			case how == "revoke" && c.Rank() == 0:
				c.Revoke(nil)
			case how == "cancel" && c.Rank() == 0:
				ctx, cancel := context.WithCancel(c.ctx)
				cancel()
				require.ErrorIs(t, c.Barrier(ctx), context.Canceled)
			case how == "cancel" && c.Rank() == 1:
				require.ErrorIs(t, c.Barrier(c.ctx), comm.ErrAborted)
			}
			world.eventually("the segment is unmapped after "+how, func() bool { return len(world.mappings("gomca-coll")) == 0 })
		}
	})
}
