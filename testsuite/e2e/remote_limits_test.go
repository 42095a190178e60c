//go:build linux

package e2e

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
)

// exposeMany opens n windows, each over its own part of one allocation, and sends their keys to rank 1.
func (r rank) exposeMany(n, size int) []*comm.Window {
	buf, windows := r.buffer(n*size, true), make([]*comm.Window, n)
	for i := range windows {
		windows[i] = r.expose(buf[i*size:][:size], pool.ReadWrite, 1)
	}
	return windows
}

func (r rank) keysFrom(from, n int) [][]byte {
	keys := make([][]byte, n)
	for i := range keys {
		keys[i] = r.keyFrom(from)
	}
	return keys
}

// inStretches calls f for each number below n, and stops a stretch at its first error. Each of many
// goroutines counts up through a stretch of its own, so that their round trips overlap.
func (r rank) inStretches(n int, f func(i int) error) {
	const workers = 256
	r.together(workers, func(worker int) (err error) {
		for i := worker * n / workers; i < (worker+1)*n/workers && err == nil; i++ {
			err = f(i)
		}
		return err
	})
}

// openAll opens the last key after all the others.
func (r rank) openAll(keys [][]byte) []*comm.Remote {
	last := len(keys) - 1
	remotes := make([]*comm.Remote, last, last+1)
	r.inStretches(last, func(i int) (err error) {
		remotes[i], err = r.Open(r.ctx, keys[i])
		return err
	})
	return append(remotes, r.open(keys[last]))
}

// procNumber returns the first number in a file of /proc.
func (r rank) procNumber(path string) int {
	text, err := os.ReadFile(path)
	r.ok(err)
	n, err := strconv.Atoi(strings.Fields(string(text))[0])
	r.ok(err)
	return n
}

func (r rank) addressSpace() int { return r.procNumber("/proc/self/statm") * os.Getpagesize() }

// useEachWay uses a window whose first word is 0 in each way, and leaves it so.
func (r rank) useEachWay(remote *comm.Remote) {
	r.t.Helper()
	word := make([]byte, 8)
	_, err := remote.FetchAdd(r.ctx, 0, 7)
	r.ok(err)
	r.ok(remote.Get(r.ctx, 0, word))
	require.EqualValues(r.t, 7, r.words(word)[0])
	r.ok(remote.Put(r.ctx, 0, make([]byte, 8)))
}

func TestManyRemotesNeedNothingOfAStoppedPeer(t *testing.T) {
	t.Parallel()
	const windows = 5000
	spawn(t, 2, pathAuto.with(), func(r rank) {
		pid := r.swapPIDs()
		if r.Rank() == 0 {
			all := r.exposeMany(windows, 8)
			r.await(1)
			thaw := r.freeze(pid)
			watchdog := time.AfterFunc(10*time.Second, thaw)
			for i := 0; i < windows; i += 7 {
				r.ok(all[i].Close())
			}
			require.True(t, watchdog.Stop(), "Close waited for a peer that was not copying")
			thaw()
			r.notify(1)
			r.await(1)
			return
		}
		remotes := r.openAll(r.keysFrom(0, windows))
		r.notify(0)
		r.await(0)
		thaw := r.freeze(pid)
		for i, remote := range remotes {
			if i%7 == 0 {
				require.ErrorIs(t, remote.Put(r.ctx, 0, []byte{1}), comm.ErrKey)
			} else {
				r.useEachWay(remote)
			}
		}
		thaw()
		r.notify(0)
	})
}

func TestRemotesTakeAddressSpaceInProportion(t *testing.T) {
	t.Parallel()
	const windows, size = 600, 3_000_000
	spawn(t, 2, pathAuto.with(), func(r rank) {
		if r.Rank() == 0 {
			r.exposeMany(windows, size)
		} else {
			before := r.addressSpace()
			r.useEachWay(r.openAll(r.keysFrom(0, windows))[windows-1])
			require.Less(t, r.addressSpace()-before, 3*windows*size)
		}
		r.barrier()
	})
}

func TestRemotesAndViewsLeaveMappingsForTheRuntime(t *testing.T) {
	t.Parallel()
	// Each window takes a mapping of its own, and the kernel cannot merge those that descend.
	const size = 64 * kib
	spawn(t, 2, pathAuto.with("log_attach_align", "12"), func(r rank) {
		limit := r.procNumber("/proc/sys/vm/max_map_count")
		windows, pid := min(limit, 70_000), r.swapPIDs()
		if r.Rank() == 0 {
			r.exposeMany(windows, size)
			r.await(1)
			return
		}
		checkRoom := func() { require.Less(t, len(r.mappings("")), limit*7/8) }
		keys := r.keysFrom(0, windows)
		remotes := r.openAll(keys)
		checkRoom()
		thaw := r.freeze(pid)
		r.useEachWay(remotes[windows-1])
		thaw()
		r.inStretches(windows, func(i int) error {
			_, err := r.Attach(r.ctx, keys[i])
			if errors.Is(err, comm.ErrNoAttach) && strings.Contains(err.Error(), "max_map_count") {
				return nil
			}
			return err
		})
		checkRoom()
		r.useEachWay(remotes[windows-1])
		r.notify(0)
	})
}

func TestOneRemoteTooManyIsRefused(t *testing.T) {
	t.Parallel()
	if raceDetector || os.Getenv("CI_REQUIRE_ALL") == "" {
		t.Skip("its million round trips are only for CI_REQUIRE_ALL, without the race detector")
	}
	spawn(t, 2, patient(pathAuto.with()), func(r rank) {
		if r.Rank() == 0 {
			r.exposeMany(1, 8)
			r.await(1)
			return
		}
		key := r.keyFrom(0)
		remotes := r.openAll(slices.Repeat([][]byte{key}, 1<<20))
		_, err := r.Open(r.ctx, key)
		require.ErrorContains(t, err, "limit")
		_, err = r.Attach(r.ctx, key)
		require.ErrorContains(t, err, "limit")
		r.fetch(key, 8)
		r.ok(remotes[0].Close())
		r.useEachWay(r.open(key))
		r.notify(0)
	})
}

// briefly makes a call that may need a stopped owner, and reports whether it succeeded.
func (r rank) briefly(call func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
	defer cancel()
	err := call(ctx)
	if err != nil {
		require.ErrorIs(r.t, err, context.DeadlineExceeded)
	}
	return err == nil
}

func TestAFailedAccessDoesNotLandLater(t *testing.T) {
	t.Parallel()
	const size = 8 * mib // more than a connection holds
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			pid := r.swapPIDs()
			if r.Rank() == 0 {
				r.expose(make([]byte, size), pool.ReadWrite, 1)
				r.exposeMany(1, 8)
				r.await(1)
				return
			}
			key := r.keyFrom(0)
			remote, other, onAlloc := r.open(key), r.open(key), r.open(r.keyFrom(0))
			want := pattern(size, 1)
			add := func(ctx context.Context) error { _, err := remote.FetchAdd(ctx, 0, 1); return err }
			stray := func(ctx context.Context) error { return remote.Put(ctx, 0, make([]byte, size)) }
			for _, put := range []func(context.Context) error{
				func(ctx context.Context) error { return other.Put(ctx, 0, want[:kib]) },
				func(ctx context.Context) error { return r.Put(ctx, key, 0, want[:kib]) },
			} {
				r.ok(put(r.ctx))
				thaw := r.freeze(pid)
				r.briefly(add)
				r.briefly(stray)
				if p == pathAuto {
					r.useEachWay(onAlloc) // other windows are not held up
				}
				done := r.briefly(put)
				thaw()
				if !done {
					r.ok(put(r.ctx))
				}
				r.open(key) // the owner has now handled all that was sent
				r.ok(verify(r.fetch(key, kib), 1))
			}
			if p.mechanism == "cma" { // and the owner is no longer needed
				thaw := r.freeze(pid)
				r.ok(remote.Put(r.ctx, 0, want))
				thaw()
			}
			r.notify(0)
		})
	})
}

func TestACancelledPutIsNotOvertakenThroughAMapping(t *testing.T) {
	t.Parallel()
	const size = 8 * mib
	spawn(t, 2, pathAuto.with(), func(r rank) {
		pid := r.swapPIDs()
		if r.Rank() == 0 {
			r.exposeMany(1, size)
			r.await(1)
			return
		}
		key := r.keyFrom(0)
		restore := r.useUpDescriptors() // so the first Remote gets no mapping
		framed := r.open(key)
		r.ok(framed.Put(r.ctx, 0, []byte{0}))
		restore()
		mapped := r.open(key)
		put := func(ctx context.Context) error { return mapped.Put(ctx, 0, pattern(kib, 1)) }

		thaw := r.freeze(pid)
		r.ok(put(r.ctx))
		require.False(t, r.briefly(func(ctx context.Context) error { return framed.Put(ctx, 0, make([]byte, size)) }))
		done := r.briefly(put)
		thaw()
		if !done {
			r.ok(put(r.ctx))
		}
		r.ok(verify(r.fetch(key, kib), 1))
		r.notify(0)
	})
}

// The owner sleeps as if it computed. So it never waits in the first Barrier, which would order it
// with the background goroutine by chance, and that goroutine makes the peer's access.
func TestBarriersFenceAWindowForTheRaceDetector(t *testing.T) {
	t.Parallel()
	if !raceDetector {
		t.Skip("needs -race")
	}
	// Each access finds pattern 1 in the window, and leaves it there.
	for name, access := range map[string]func(rank, *comm.Remote){
		"Put": func(r rank, remote *comm.Remote) { r.ok(remote.Put(r.ctx, 0, pattern(kib, 1))) },
		"Get": func(r rank, remote *comm.Remote) {
			got := make([]byte, kib)
			r.ok(errors.Join(remote.Get(r.ctx, 0, got), verify(got, 1)))
		},
		"FetchAdd": func(r rank, remote *comm.Remote) {
			_, err := remote.FetchAdd(r.ctx, 0, 0)
			r.ok(err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			spawn(t, 4, pathTCP.with(), func(r rank) {
				buf, step := make([]byte, kib), func() {}
				switch r.Rank() {
				case 0:
					r.expose(buf, pool.ReadWrite, 3)
					step = func() { time.Sleep(30 * time.Millisecond) }
				case 3:
					remote := r.open(r.keyFrom(0))
					step = func() { access(r, remote) }
				}
				for range 4 {
					if r.Rank() == 0 {
						step()
					}
					fill(buf, 1)
					r.barrier()
					step()
					r.barrier()
					r.ok(verify(buf, 1))
				}
			})
		})
	}
}
