//go:build linux

package e2e

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

const (
	// envelopeSize is the most that a receiver holds, beside the credit, for a pending send.
	envelopeSize = 256
	// spareBuffers bounds the stock of free buffers that a process keeps.
	spareBuffers = 4 * mib
)

func allocatedSoFar() int {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.TotalAlloc)
}

func TestShortReceivesTakeNoMemoryForTheRest(t *testing.T) {
	t.Parallel()
	const count, size, room = 8, 16 * mib, 64
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(knownLimits...), func(r rank) {
			var requests []comm.Request
			r.barrier()
			if r.Rank() == 0 {
				buf := make([]byte, size)
				fill(buf[:room], 1)
				r.await(1)
				for tag := range count {
					requests = append(requests, r.Isend(r.ctx, 1, tag, buf))
				}
				r.wait(requests...)
				return
			}
			before, bufs := allocatedSoFar(), make([][room]byte, count)
			for tag := range count {
				requests = append(requests, r.Irecv(r.ctx, 0, tag, bufs[tag][:]))
			}
			r.notify(0)
			for tag, request := range requests {
				status, err := request.Wait()
				require.ErrorIs(t, err, comm.ErrTruncated)
				require.Equal(t, size, status.Size)
				r.ok(verify(bufs[tag][:], 1))
			}
			require.Less(t, allocatedSoFar()-before, count*eagerLimit+mib, "bytes allocated")
		})
	}, mainPaths...)
}

func TestShortReceiveKeepsItsDeadlineAtAnySize(t *testing.T) {
	t.Parallel()
	const size, room = 257 * mib, 64
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			if r.Rank() == 0 {
				r.sendPID(1)
				buf := make([]byte, size)
				fill(buf[:room], 1)
				r.ok(r.Send(r.ctx, 1, 1, buf))
				return
			}
			pid, buf := r.pidFrom(0), make([]byte, room)
			_, err := r.Probe(r.ctx, 0, 1)
			r.ok(err)
			thaw := r.freeze(pid)
			watchdog := time.AfterFunc(suite.Slowdown()*3*time.Second, thaw)
			ctx, cancel := context.WithTimeout(r.ctx, 5*time.Millisecond)
			defer cancel()
			_, err = r.Recv(ctx, 0, 1, buf)
			require.True(t, watchdog.Stop(), "the receive waited for its sender, and gave: %v", err)
			thaw()
			require.ErrorIs(t, err, context.DeadlineExceeded)

			status, err := r.Recv(r.ctx, 0, 1, buf)
			require.ErrorIs(t, err, comm.ErrTruncated)
			require.Equal(t, size, status.Size)
			r.ok(verify(buf, 1))
		})
	}, streamedPaths...)
}

// sendEachTag sends one pattern with each of the first tags, and then notifies rank 1.
func (r rank) sendEachTag(tags, size int) {
	r.t.Helper()
	buf, sends := pattern(size, 1), make([]comm.Request, tags)
	for tag := range sends {
		sends[tag] = r.Isend(r.ctx, 1, tag, buf)
	}
	r.notify(1)
	r.wait(sends...)
}

func TestProbesLeaveTheBytesWithTheSender(t *testing.T) {
	t.Parallel()
	const size = 2 * kib
	tags := scaled(20_000, 4000)
	spawn(t, 2, pathAuto.with(knownLimits...), func(r rank) {
		r.barrier()
		if r.Rank() == 0 {
			r.await(1)
			r.sendEachTag(tags, size)
			return
		}
		before := liveHeap()
		r.notify(0)
		for tag := range tags {
			status, err := r.Probe(r.ctx, 0, tag)
			r.ok(err)
			require.Equal(t, comm.Status{Tag: tag, Size: size}, status)
		}
		r.await(0)
		require.LessOrEqual(t, liveHeap()-before, credit+tags*envelopeSize, "bytes held")
		for tag := range tags {
			r.expect(0, tag, size, 1)
		}
	})
}

func TestOneIprobeSeesAMessageBehindTheCredit(t *testing.T) {
	t.Parallel()
	const size, tags = 8 * kib, 4 * credit / (8 * kib)
	spawn(t, 2, pathAuto.with(knownLimits...), func(r rank) {
		if r.Rank() == 0 {
			r.sendEachTag(tags, size)
			return
		}
		r.await(0)
		for tag := tags - 1; tag >= 0; tag-- {
			status, found, err := r.Iprobe(0, tag)
			r.ok(err)
			require.True(t, found, "tag %d, though a later message has been received", tag)
			require.Equal(t, comm.Status{Tag: tag, Size: size}, status)
		}
		for tag := range tags {
			r.expect(0, tag, size, 1)
		}
	})
}

func TestBlockedSendResumesWhenCreditComesBack(t *testing.T) {
	t.Parallel()
	const size, fillers = 8 * kib, credit/(8*kib) + 1
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(knownLimits...), func(r rank) {
			if r.Rank() == 1 {
				r.await(0)
				for i := range fillers {
					r.expect(0, 1, size, i)
				}
				r.await(0) // the Send has returned
				r.expect(0, 2, size, 7)
				return
			}
			var sends []comm.Request
			for i := range fillers {
				sends = append(sends, r.Isend(r.ctx, 1, 1, pattern(size, i)))
			}
			done := make(chan error, 1)
			go func() { done <- r.Send(r.ctx, 1, 2, pattern(size, 7)) }()
			r.awaitPending("tag 2, 8192 bytes")
			require.Empty(t, done, "the send did not wait for credit")
			r.notify(1)
			r.ok(<-done)
			r.notify(1)
			r.wait(sends...)
		})
	}, mainPaths...)
}

// Each communicator in turn holds 300 KiB that have no receive yet.
func TestIdleAndClosedCommunicatorsKeepNoBuffers(t *testing.T) {
	t.Parallel()
	const communicators, burst = 200, 300 * kib
	spawn(t, 2, pathAuto.with(knownLimits...), func(r rank) {
		dups := make([]rank, communicators)
		for i := range dups {
			dups[i] = r.derive(r.Dup(r.ctx))
		}
		before := liveHeap()
		for i, dup := range dups {
			size := []int{kib, 4 * kib, 30 * kib, 100 * kib}[i%4]
			if r.Rank() == 0 {
				dup.sendEachTag(burst/size, size)
			} else {
				dup.await(0)
				for tag := range burst / size {
					dup.expect(0, tag, size, 1)
				}
			}
			r.barrier()
		}
		idle := liveHeap() - before
		for _, dup := range dups {
			r.ok(dup.Close())
		}
		r.barrier()
		closed := liveHeap() - before
		require.Less(t, max(idle, closed), spareBuffers+credit, "%d bytes held while idle, and %d after Close", idle, closed)
		runtime.KeepAlive(dups)
	})
}

func TestCollectiveExchangesAllocateNothing(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector makes sync.Pool drop what it is given")
	}
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with("coll", "tuned"), func(r rank) {
			for range 200 { // connects, and gets the fast boxes
				r.barrier()
			}
			for _, size := range []int{4*kib - 64, 4 * kib, 4*kib + 8, 5 * kib, 8*kib + 8, 20 * kib, 64 * kib} {
				send, recv := make([]byte, 2*size), make([]byte, 2*size)
				for _, c := range []struct {
					name string
					call func() error
				}{
					{"Allreduce", func() error { return comm.Allreduce(r.ctx, r.Comm, send[:size], recv[:size], comm.Max) }},
					{"Allgather", func() error { return r.Allgather(r.ctx, send[:size], recv) }},
					{"Alltoall", func() error { return r.Alltoall(r.ctx, send, recv) }},
				} {
					call := func() { r.ok(c.call()) }
					// A first use may spoil one measurement. An allocation for each call would spoil both.
					allocs := min(testing.AllocsPerRun(20, call), testing.AllocsPerRun(20, call))
					require.Zero(t, allocs, "%s of %d bytes", c.name, size)
				}
			}
		})
	}, mainPaths...)
}
