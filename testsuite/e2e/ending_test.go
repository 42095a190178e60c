//go:build linux

package e2e

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/commtest"
)

// sendUntilFull sends to a stopped rank until a Send has to wait, and counts the others.
func (r rank) sendUntilFull(to, size int) (sent int) {
	for ; ; sent++ {
		ctx, cancel := r.timeoutWhenPending("send, ", 50*time.Millisecond)
		err := r.Send(ctx, to, 1, pattern(size, sent))
		cancel()
		if err != nil {
			require.ErrorIs(r.t, err, context.DeadlineExceeded)
			return sent
		}
	}
}

// The receiver is stopped meanwhile, and has a stream of its own for the sender. Unread
// input, or input that comes after the exit, makes TCP reset a socket.
func TestSendsArriveThoughTheSenderExitsWithoutClose(t *testing.T) {
	t.Parallel()
	const size = 30 * kib
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 3, append(p.with(), commtest.ExpectDeath(0)), func(r rank) {
			switch r.Rank() {
			case 0:
				r.sendPID(2)
				r.freeze(r.pidFrom(1))
				sent := r.sendUntilFull(1, size)
				r.ok(r.Send(r.ctx, 2, sent, nil))
				os.Exit(0)
			case 1:
				r.sendPID(2)
				r.sendPID(0)
				for r.Send(r.ctx, 0, 2, nil) == nil { //nolint:revive // until it is gone
				}
				sent := r.expect(2, comm.AnyTag, 0, 0).Tag
				require.Positive(t, sent)
				for i := range sent {
					r.expect(0, 1, size, i)
				}
			case 2:
				sender, receiver := r.pidFrom(0), r.pidFrom(1)
				sent := r.expect(0, comm.AnyTag, 0, 0).Tag
				r.eventually("the sender has exited", func() bool { return exited(sender) })
				r.thaw(receiver)
				r.ok(r.Send(r.ctx, 1, sent, nil))
			}
		})
	}, mainPaths...)
}

func TestRankStoppedForLongerThanTheTCPTimeoutLives(t *testing.T) {
	t.Parallel()
	spawn(t, 2, pathTCP.with("transport_tcp_timeout", "1s", "comm_credit", "64m"), func(r rank) {
		const size = 64 * kib
		if r.Rank() == 1 {
			r.sendPID(0)
			r.expect(0, 2, 0, 0)
			for i := range 100 {
				r.expect(0, 1, size, i)
			}
			return
		}
		thaw := r.freeze(r.pidFrom(1))
		var sends []comm.Request
		for i := range 100 {
			sends = append(sends, r.Isend(r.ctx, 1, 1, pattern(size, i)))
		}
		ctx, cancel := context.WithTimeout(r.ctx, 3*time.Second)
		defer cancel()
		_, err := r.Recv(ctx, 1, 0, nil)
		thaw()
		require.ErrorIs(t, err, context.DeadlineExceeded)
		r.wait(append(sends, r.Isend(r.ctx, 1, 2, nil))...)
	})
}

// closedCleanly asserts that a rank is known to be gone, and not taken for dead.
func (r rank) closedCleanly(peer int) {
	r.t.Helper()
	for {
		_, err := r.Recv(r.ctx, peer, 5, nil)
		r.gone(err, peer)
		// While the witnesses are slow to answer, a call fails without knowing how the peer went.
		if !strings.Contains(err.Error(), "either called Close or died") || r.ctx.Err() != nil {
			require.ErrorContains(r.t, err, "it called Close")
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// Rank 0 has never talked to rank 2, and its connection to rank 1 is full.
func TestCloseIsNoDeathToAStoppedRank(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 4, p.with(), func(r rank) {
			switch r.Rank() {
			case 0:
				r.sendPID(3)
				r.freeze(r.pidFrom(1))
				r.await(3)
				r.sendUntilFull(1, 8)
			case 1, 2:
				r.sendPID(3)
				if r.Rank() == 1 {
					r.sendPID(0)
				}
				r.await(3)
				r.closedCleanly(0)
				r.notify(3)
			case 3:
				closer, first, second := r.pidFrom(0), r.pidFrom(1), r.pidFrom(2)
				r.freeze(second)
				r.notify(0)
				r.eventually("rank 0 has exited", func() bool { return exited(closer) })
				r.thaw(first)
				r.thaw(second)
				for _, step := range []func(int){r.notify, r.await} {
					step(1)
					step(2)
				}
			}
		})
	}, mainPaths...)
}

func TestCloseWithoutDescriptorsIsNoDeath(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 4, p.with(), func(r rank) {
			switch r.Rank() {
			case 0:
				r.sendPID(1)
				defer r.useUpDescriptors()()
				r.ok(r.Close())
			case 2:
				r.await(1)
				r.closedCleanly(0)
				r.notify(1)
			case 1:
				closer := r.pidFrom(0)
				r.eventually("rank 0 has exited", func() bool { return exited(closer) })
				r.closedCleanly(0)
				r.notify(2)
				r.await(2)
			}
		})
	}, mainPaths...)
}

// The last rank finds the others gone, though it has talked to few of them.
func TestManyRanksCloseAtOnce(t *testing.T) {
	ranks := scaled(150, 20)
	run(t, ranks, pathAuto.with(), func(r rank) {
		r.barrier()
		if r.Rank() > 0 {
			r.ok(r.Close())
			connected := 0
			for _, peer := range r.Stats().Peers {
				if peer.Transport != "" {
					connected++
				}
			}
			require.Less(t, connected, 10+ranks/2, "Close dials few ranks")
			return
		}
		_, err := r.Recv(r.ctx, comm.AnySource, 0, nil)
		require.ErrorContains(t, err, "every other rank")
		for peer := 1; peer < ranks; peer++ {
			r.closedCleanly(peer)
		}
	})
}

func TestCloseReportsTheSendThatItDrops(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			if r.Rank() == 1 {
				r.closedCleanly(0)
				return
			}
			send := r.Isend(r.ctx, 1, 0, make([]byte, mib))
			err := r.Close()
			require.ErrorContains(t, err, "dropped")
			blamed, ok := errors.AsType[*comm.PeerError](err)
			require.True(t, ok && blamed.Rank == 1, "%v", err)
			_, err = send.Wait()
			require.ErrorIs(t, err, comm.ErrClosed)
		})
	}, mainPaths...)
}
