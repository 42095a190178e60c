//go:build linux

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/testsuite/commtest"
)

// changeOver makes enough calls for the offer to the coll component sm, and returns who serves them now.
func (r rank) changeOver() string {
	for range 16 {
		r.barrier()
	}
	return r.Stats().Collectives["Allreduce"]
}

func (r rank) duplicate() rank { return r.derive(r.Dup(r.ctx)) }

// spawnShared is spawn for ranks whose collective calls are made in shared memory.
func spawnShared(t *testing.T, ranks int, opts []commtest.Option, body func(rank)) {
	t.Helper()
	spawn(t, ranks, opts, func(r rank) {
		require.Equal(t, "sm", r.changeOver())
		body(r)
	})
}

// collSegments returns the bytes of coll's segments that this process maps, and how many of them have pages.
func (r rank) collSegments() (mapped, resident int) {
	for _, line := range r.mappings("gomca-coll") {
		var start, end uintptr
		_, err := fmt.Sscanf(line, "%x-%x", &start, &end)
		r.ok(err)
		pages := make([]byte, int(end-start)/os.Getpagesize())
		_, _, errno := unix.Syscall(unix.SYS_MINCORE, start, end-start, uintptr(unsafe.Pointer(&pages[0])))
		require.Zero(r.t, errno)
		mapped, resident = mapped+int(end-start), resident+bytes.Count(pages, []byte{1})*os.Getpagesize()
	}
	return mapped, resident
}

func TestSharedCallsMatchSerialAndCatchMismatches(t *testing.T) {
	t.Parallel()
	spawnShared(t, 3, pathAuto.with(), func(r rank) {
		for i, size := range []int{24, 3000, 600 * kib} {
			send, recv := pattern(size, 1), pattern(size, 2)
			for _, n := range []int{size - 1, 0} {
				if r.Rank() != i {
					n = size
				}
				require.ErrorIs(t, comm.Allreduce(r.ctx, r.Comm, send[:n], recv[:n], comm.Sum), comm.ErrMismatch)
			}
			require.ErrorIs(t, r.Bcast(r.ctx, r.Rank()/2, recv), comm.ErrMismatch)
			r.ok(verify(recv, 2))
			newTrial(3, size).check(r, i, i == 1, make([]uint64, size/8+1))
		}
	})
}

// With no polling every wait is a sleep, and the ranks wake each other across the ends of calls.
func TestSharedCallsLoseNoWakeUp(t *testing.T) {
	t.Parallel()
	spawnShared(t, 4, pathAuto.with("spin", "0"), func(r rank) {
		for range scaled(5000, 500) {
			r.barrier()
		}
	})
}

func TestSharedCallNoticesADeathBehindALateRank(t *testing.T) {
	t.Parallel()
	spawnShared(t, 6, append(pathAuto.with(), commtest.ExpectDeath(3)), func(r rank) {
		switch r.Rank() {
		case 0:
			for _, other := range []int{1, 2, 3, 4, 5} { // none is still in the calls before
				r.await(other)
			}
			r.notify(3)
			r.gone(r.Barrier(r.ctx), 3)
			for _, other := range []int{1, 2, 4, 5} {
				r.notify(other)
				r.await(other)
			}
		case 3:
			r.notify(0)
			r.await(0)
			die()
		default:
			r.notify(0)
			r.await(0)
			r.gone(r.Barrier(r.ctx), 3)
			r.notify(0)
			_, err := r.Recv(r.ctx, 0, signalTag, nil) // until rank 0 calls Shrink
			require.ErrorIs(t, err, comm.ErrBroken)
		}
		survivors, err := r.Shrink(r.ctx)
		r.ok(err)
		r.Comm = survivors
		require.Equal(t, "sm", r.changeOver())
		require.Equal(t, 5, r.sum(1))
	})
}

func TestSharedCallEndsByContextCloseOrShrink(t *testing.T) {
	t.Parallel()
	spawnShared(t, 4, pathAuto.with(), func(world rank) {
		for _, how := range []string{"time-out", "cancel", "close", "shrink"} {
			r := world.duplicate()
			require.Equal(t, "sm", r.changeOver())
			world.barrier()
			ctx, cancel := context.WithCancel(r.ctx)
			ended := make(chan error, 1)
			if r.Rank()%2 == 0 {
				go func() { ended <- r.Bcast(ctx, 0, make([]byte, mib)) }()
				r.awaitPending("which lacks ranks 1, 3")
			}
			world.barrier()
			want := map[string][2]error{
				"time-out": {comm.ErrAborted, comm.ErrAborted}, "cancel": {context.Canceled, comm.ErrAborted},
				"close": {comm.ErrClosed, comm.ErrPeerGone}, "shrink": {comm.ErrBroken, comm.ErrBroken},
			}[how]
			switch {
			case how == "time-out" && r.Rank() == 1:
				soon, stop := r.timeoutWhenPending("which lacks rank 3", 0)
				require.ErrorContains(t, r.Bcast(soon, 0, make([]byte, mib)), "deadline exceeded while waiting for rank 3")
				stop()
			case how == "cancel" && r.Rank() == 0:
				cancel()
			case how == "close" && r.Rank() == 0:
				r.ok(r.Close())
			case how == "shrink":
				next, err := r.Shrink(r.ctx)
				r.ok(err)
				defer next.Close()
			}
			if how == "close" { // rank 0 has done its part of the first step, so only a later one misses it
				world.barrier()
				if r.Rank()%2 == 1 {
					r.gone(r.Bcast(ctx, 0, make([]byte, mib)), 0)
				}
			}
			if r.Rank()%2 == 0 {
				require.ErrorIs(t, <-ended, want[r.Rank()/2], how)
			}
			cancel()
			world.barrier()
			r.ok(r.Close())
		}
	})
}

func TestRankInSharedCallsSleepsAndServesItsPeers(t *testing.T) {
	t.Parallel()
	spawnShared(t, 3, pathSM.with(), func(r rank) {
		var key []byte
		if r.Rank() == 0 {
			w, err := r.Expose(pattern(mib, 1), pool.ReadWrite)
			r.ok(err)
			key = w.Key()
		}
		key, err := r.BcastBytes(r.ctx, 0, key)
		r.ok(err)
		buf := make([]byte, mib)
		use := func() error { return errors.Join(r.Get(r.ctx, key, 0, buf), verify(buf, 1), r.Send(r.ctx, 0, 0, buf)) }
		const window = 400 * time.Millisecond
		if r.Rank() == 0 {
			before, receive := cpuTime(r), r.Irecv(r.ctx, 1, 0, buf)
			r.barrier()
			require.Less(t, cpuTime(r)-before, window/2)
			r.wait(receive)
			receive = r.Irecv(r.ctx, 1, 0, buf)
			defer r.wait(receive)
		} else {
			if r.Rank() == 1 {
				r.ok(use())
			}
			time.Sleep(window)
			r.barrier()
		}
		ended := make(chan error, 1)
		if r.Rank() == 1 {
			go func() { ended <- use() }()
		}
		for r.sum(len(ended)) == 0 { //nolint:revive // the ranks do nothing but collective calls
		}
		if r.Rank() == 1 {
			r.ok(<-ended)
		}
	})
}

func TestSharedMemoryOfCollectivesIsBoundedAndGoesBack(t *testing.T) {
	t.Parallel()
	spawn(t, 3, pathAuto.with("coll_shared_limit", "4m"), func(r rank) {
		served, buf := map[string]int{}, make([]byte, 3*mib/2)
		var all []rank
		for range 12 {
			c := r.duplicate()
			served[c.changeOver()]++
			r.ok(c.Alltoall(r.ctx, buf, buf))
			all = append(all, c)
		}
		require.Equal(t, map[string]int{"sm": served["sm"], "tuned": 12 - served["sm"]}, served)
		mapped, _ := r.collSegments()
		require.True(t, mapped > 0 && mapped <= 4*mib, "%d bytes are mapped", mapped)
		r.eventually("idle communicators have given their chunks back", func() bool {
			_, resident := r.collSegments()
			return resident <= served["sm"]*2*os.Getpagesize()
		})
		r.barrier()
		newTrial(3, mib).check(all[0], 0, false, make([]uint64, mib/8))
		for _, c := range all {
			r.ok(c.Close())
		}
		mapped, _ = r.collSegments()
		require.Zero(t, mapped)

		require.Equal(t, "sm", r.changeOver(), "the budget has come back")
		r.ok(r.Close())
		mapped, _ = r.collSegments()
		require.Zero(t, mapped)
		fds, err := filepath.Glob("/proc/self/fd/*")
		r.ok(err)
		require.False(t, slices.ContainsFunc(fds, func(fd string) bool {
			target, _ := os.Readlink(fd) // the one that listed them is closed
			return strings.Contains(target, "gomca-coll")
		}))
	})
}

func TestCollectivesDoWithoutSharedMemoryInSilence(t *testing.T) {
	t.Parallel()
	for _, lack := range []string{"transport", "budget", "descriptors"} {
		t.Run(lack, func(t *testing.T) {
			opts := pathAuto.with("coll_shared_limit", "1m")
			if lack == "transport" {
				opts = pathTCP.with()
			}
			spawn(t, 3, opts, func(r rank) {
				var log bytes.Buffer
				slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
				pair, err := r.Split(r.ctx, min(r.Rank(), 1), 0)
				r.ok(err)
				if lack == "budget" && r.Rank() > 0 { // which leaves rank 0 alone with enough
					require.Equal(t, "sm", rank{pair, t, r.ctx}.changeOver())
				}
				if lack == "descriptors" && r.Rank() == 1 {
					defer r.useUpDescriptors()()
				}
				require.Equal(t, "tuned", r.changeOver())
				require.Equal(t, 3, r.sum(1))
				require.Empty(t, log.String())
			})
		})
	}
}

func TestSharedCallsOn64Ranks(t *testing.T) {
	t.Parallel()
	spawnShared(t, scaled(64, 17), pathAuto.with(), func(r rank) {
		newTrial(r.Size(), 200*kib).check(r, 5, false, make([]uint64, 200*kib/8))
	})
}
