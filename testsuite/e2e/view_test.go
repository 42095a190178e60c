//go:build linux

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/testsuite/commtest"
)

// With roomForOneFrame, Alloc of a frame succeeds only if the last one has
// returned to the pool.
const frameSize = 3 * mib

var roomForOneFrame = []string{"pool_shared_size_limit", "4m"}

// newFrame returns pattern 1 in Alloc memory that the caller frees.
func (r rank) newFrame() []byte {
	r.t.Helper()
	buf, err := r.Alloc(frameSize)
	r.ok(err)
	return fill(buf, 1)
}

func (r rank) frameIsKept() {
	r.t.Helper()
	_, err := r.Alloc(frameSize)
	require.ErrorIs(r.t, err, pool.ErrNoResources)
}

// reclaimFrame waits until a frame can be allocated again, and checks that it is clean.
func (r rank) reclaimFrame() []byte {
	r.t.Helper()
	var buf []byte
	r.eventually("the frame is back in the pool", func() bool {
		buf, _ = r.Alloc(frameSize)
		return buf != nil
	})
	require.True(r.t, bytes.Count(buf, []byte{0}) == len(buf), "new memory shows old bytes")
	return buf
}

func (r rank) attach(key []byte) *comm.View {
	r.t.Helper()
	view, err := r.Attach(r.ctx, key)
	r.ok(err)
	return view
}

// freeze stops a process until thaw is called.
func (r rank) freeze(pid int) (thaw func()) {
	r.t.Helper()
	r.ok(syscall.Kill(pid, syscall.SIGSTOP))
	r.eventually("every thread has stopped", func() bool {
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		r.ok(err)
		return !slices.ContainsFunc(threads, func(thread os.DirEntry) bool {
			stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/stat", pid, thread.Name()))
			return !strings.Contains(string(stat), ") T ")
		})
	})
	return func() { r.thaw(pid) }
}

func (r rank) thaw(pid int) { r.ok(syscall.Kill(pid, syscall.SIGCONT)) }

func exited(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err != nil || strings.Contains(string(stat), ") Z ")
}

func writeFaults(buf []byte) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { faulted = recover() != nil }()
	buf[0]++
	return false
}

func TestViewIsTheOwnersMemory(t *testing.T) {
	t.Parallel()
	const skip, size = 4*kib + 3, 100 * kib
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			for _, owner := range []int{1 - r.Rank(), r.Rank()} {
				buf := fill(r.buffer(2*size, true)[skip:][:size], 1)
				w := r.expose(buf, pool.ReadWrite, owner)
				r.expose(buf, pool.Read, owner)
				key := r.keyFrom(owner)
				writable, readOnly := r.attach(key), r.attach(r.keyFrom(owner))
				require.Equal(t, []int{size, size}, []int{len(readOnly.Bytes()), cap(readOnly.Bytes())})
				require.True(t, writeFaults(readOnly.Bytes()))
				r.ok(verify(readOnly.Bytes(), 1))
				r.barrier()
				fill(writable.Bytes(), 2)
				r.ok(w.Close())
				r.barrier()
				r.ok(errors.Join(verify(buf, 2), verify(readOnly.Bytes(), 2), verify(writable.Bytes(), 2)))
				_, err := r.Attach(r.ctx, key)
				require.ErrorIs(t, err, comm.ErrKey)
				r.ok(errors.Join(writable.Close(), writable.Close(), readOnly.Close()))
				require.Nil(t, writable.Bytes())
				r.barrier()
			}
		})
	}, pathAuto, allPaths[2])
}

func TestAttachSaysWhyItCannot(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			cannot := func(owner int, alloc bool, why string) {
				r.expose(fill(r.buffer(100, alloc), 1), pool.Read, owner)
				key := r.keyFrom(owner)
				_, err := r.Attach(r.ctx, key)
				require.ErrorIs(t, err, comm.ErrNoAttach)
				require.ErrorContains(t, err, why)
				r.ok(verify(r.fetch(key, 100), 1))
			}
			cannot(r.Rank(), false, "Alloc")
			switch p.name {
			case "sm", "tcp":
				cannot(1-r.Rank(), true, "transport "+p.name)
			case "cma", "xpmem", "none":
				cannot(1-r.Rank(), true, "single_copy_mechanism")
			default:
				cannot(1-r.Rank(), false, "Alloc")
			}
			r.barrier()
		})
	})
}

func TestViewOutlivesItsOwner(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(rank, []byte){
		"free then close": func(r rank, buf []byte) { r.ok(r.Free(buf)); r.ok(r.Close()) },
		"close then free": func(r rank, buf []byte) { r.ok(r.Close()); r.ok(r.Free(buf)) },
		"killed":          func(rank, []byte) { die() },
	} {
		t.Run(name, func(t *testing.T) {
			spawn(t, 2, pathAuto.withDeathOf(0), func(r rank) {
				pid := r.swapPIDs()
				if r.Rank() == 0 {
					buf := r.newFrame()
					own := r.attach(r.expose(buf, pool.Read, 1).Key())
					r.await(1)
					end(r, buf)
					r.ok(errors.Join(verify(own.Bytes(), 1), own.Close()))
					return
				}
				key := r.keyFrom(0)
				view := r.attach(key)
				r.notify(0)
				r.eventually("the owner has exited", func() bool { return exited(pid) && r.Stats().Peers[0].Gone })
				r.gone(r.Get(r.ctx, key, 0, make([]byte, 1)), 0)
				_, err := r.Attach(r.ctx, key)
				r.gone(err, 0)
				require.Len(t, view.Bytes(), frameSize)
				r.ok(errors.Join(verify(view.Bytes(), 1), r.Close(), verify(view.Bytes(), 1), view.Close()))
			})
		})
	}
}

func TestFreedMemoryUnderAViewIsNoLeak(t *testing.T) {
	t.Parallel()
	spawn(t, 2, pathAuto.with("pool_debug", "on"), func(r rank) {
		if r.Rank() == 0 {
			buf := r.newFrame()
			r.expose(buf, pool.Read, 1)
			r.await(1)
			r.ok(r.Free(buf))
			r.ok(r.Close())
			return
		}
		view := r.attach(r.keyFrom(0))
		r.notify(0)
		_, err := r.Recv(r.ctx, 0, 1, nil)
		r.gone(err, 0)
		r.ok(errors.Join(verify(view.Bytes(), 1), view.Close()))
	})
}

// The viewer hangs up on hearing the owner's goodbye. An owner that is still
// saying goodbye to others must not take that for a death, and reclaim the memory.
func TestViewOutlivesAnOwnerThatClosesSlowly(t *testing.T) {
	t.Parallel()
	spawn(t, 3, pathAuto.with(), func(r rank) {
		switch r.Rank() {
		case 0:
			r.sendPID(1)
			buf := r.newFrame()
			r.expose(buf, pool.Read, 1)
			r.await(1)
			r.ok(r.Free(buf))
		case 1:
			owner, view := r.pidFrom(0), r.attach(r.keyFrom(0))
			thaw := r.freeze(r.pidFrom(2))
			r.notify(0)
			_, err := r.Recv(r.ctx, 0, 0, nil)
			thaw()
			r.gone(err, 0)
			r.eventually("the owner has exited", func() bool { return exited(owner) })
			r.notify(2)
			r.ok(errors.Join(verify(view.Bytes(), 1), view.Close()))
		case 2:
			r.sendPID(1)
			r.await(1)
		}
	})
}

func TestViewOutlivesTheViewersComm(t *testing.T) {
	t.Parallel()
	spawn(t, 2, pathAuto.with(roomForOneFrame...), func(r rank) {
		pid := r.swapPIDs()
		if r.Rank() == 0 {
			buf := r.newFrame()
			r.expose(buf, pool.Read, 1)
			_, err := r.Recv(r.ctx, 1, 0, nil)
			r.gone(err, 1)
			r.ok(r.Free(buf))
			r.frameIsKept()
			return
		}
		key := r.keyFrom(0)
		view := r.attach(key)
		r.ok(r.Close())
		require.ErrorIs(t, r.Get(r.ctx, key, 0, nil), comm.ErrClosed)
		_, err := r.Attach(r.ctx, key)
		require.ErrorIs(t, err, comm.ErrClosed)
		_, err = r.Expose(key, pool.Read)
		require.ErrorIs(t, err, comm.ErrClosed)
		r.eventually("the owner has exited", func() bool { return exited(pid) })
		r.ok(errors.Join(verify(view.Bytes(), 1), view.Close()))
	})
}

func TestFreedMemoryReturnsWithItsLastView(t *testing.T) {
	t.Parallel()
	spawn(t, 2, append(pathAuto.with(roomForOneFrame...), commtest.ExpectDeath(1)), func(r rank) {
		pid := r.swapPIDs()
		if r.Rank() == 1 {
			for _, dies := range []bool{false, true} {
				key := r.keyFrom(0)
				first, second := r.attach(key), r.attach(r.keyFrom(0))
				r.notify(0)
				r.await(0)
				r.refuses(key, comm.ErrKey)
				r.ok(errors.Join(verify(first.Bytes(), 1), first.Close()))
				r.notify(0)
				r.await(0)
				r.ok(verify(second.Bytes(), 1))
				if dies {
					die()
				}
				r.ok(second.Close())
			}
		}
		buf := r.newFrame()
		for range 2 {
			w := r.expose(fill(buf, 1), pool.ReadWrite, 1)
			r.expose(buf[:kib], pool.Read, 1)
			r.await(1)
			thaw := r.freeze(pid)
			r.ok(errors.Join(w.Close(), r.Free(buf)))
			require.Error(t, r.Free(buf))
			thaw()
			r.notify(1)
			r.await(1)
			r.frameIsKept()
			r.notify(1)
			buf = r.reclaimFrame()
		}
		own := r.attach(r.expose(fill(buf, 2), pool.Read).Key())
		r.ok(r.Free(buf))
		r.frameIsKept()
		r.ok(errors.Join(verify(own.Bytes(), 2), own.Close()))
		r.ok(r.Free(r.reclaimFrame()))
	})
}

func TestStoppedPeerHoldsNothingUp(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(roomForOneFrame...), func(r rank) {
			pid := r.swapPIDs()
			if r.Rank() == 1 {
				key := r.keyFrom(0)
				r.ok(verify(r.fetch(key, kib), 1))
				buf := r.newFrame()
				r.expose(buf, pool.ReadWrite, 0)
				r.await(0)
				r.refuses(key, comm.ErrKey)
				// Calls that gave up have left nothing that keeps our memory.
				r.ok(r.Free(buf))
				r.ok(r.Free(r.reclaimFrame()))
				r.notify(0)
				return
			}
			buf := r.newFrame()
			r.expose(buf, pool.ReadWrite, 1)
			key := r.keyFrom(1)
			thaw := r.freeze(pid)
			r.ok(r.Free(buf))
			buf = r.newFrame() // at once, since the peer is not copying
			r.together(3, func(i int) (err error) {
				ctx, cancel := context.WithTimeout(r.ctx, 5*time.Millisecond)
				defer cancel()
				switch i {
				case 0:
					err = r.Put(ctx, key, 0, buf)
				case 1:
					err = r.Get(ctx, key, 0, make([]byte, mib))
				default:
					_, err = r.Attach(ctx, key)
				}
				if errors.Is(err, context.DeadlineExceeded) || p.transport != "vader" && errors.Is(err, comm.ErrNoAttach) {
					return nil
				}
				return errors.Join(err, fmt.Errorf("call %d did not time out", i))
			})
			thaw()
			r.notify(1)
			r.await(1)
			r.ok(errors.Join(verify(buf, 1), r.Free(buf)))
		})
	})
}

func TestFreeDuringACopyNeverTouchesTheNextOwner(t *testing.T) {
	t.Parallel()
	sizes := []int{8, frameSize, 8, 600 * kib}
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(roomForOneFrame...), func(r rank) {
			if r.Rank() == 0 {
				buf := r.newFrame()
				for range sizes {
					r.expose(fill(buf, 1), pool.ReadWrite, 1)
					r.await(1)
					r.ok(r.Free(buf))
					buf = r.reclaimFrame()
					r.await(1)
					require.True(t, bytes.Count(buf, []byte{0}) == len(buf), "a Put landed in reused memory")
				}
				r.ok(r.Free(buf))
				return
			}
			for _, size := range sizes {
				key := r.keyFrom(0)
				local := r.fetch(key, size)
				r.notify(0)
				var err error
				for err == nil {
					if err = r.Put(r.ctx, key, 0, local); err == nil {
						err = r.Get(r.ctx, key, 0, local)
						r.ok(verify(local, 1))
					}
				}
				require.ErrorIs(t, err, comm.ErrKey)
				r.notify(0)
			}
		})
	})
}

func TestEndOfEitherRankDuringACopy(t *testing.T) {
	t.Parallel()
	const workers = 3
	onPaths(t, func(t *testing.T, p path) {
		for _, end := range []string{"owner closes", "owner dies", "reader closes"} {
			t.Run(end, func(t *testing.T) {
				spawn(t, 2, p.withDeathOf(0), func(r rank) {
					if r.Rank() == 0 {
						buf := r.newFrame()
						r.expose(buf, pool.Read, 1)
						r.await(1)
						switch end {
						case "owner dies":
							die()
						case "reader closes":
							_, err := r.Recv(r.ctx, 1, 0, nil)
							r.gone(err, 1)
						}
						r.ok(errors.Join(r.Close(), r.Free(buf)))
						return
					}
					key, running := r.keyFrom(0), make(chan struct{}, workers)
					allowed := map[string][]error{
						"owner closes":  {comm.ErrKey, comm.ErrPeerGone},
						"owner dies":    {comm.ErrPeerGone},
						"reader closes": {comm.ErrClosed},
					}[end]
					r.together(workers+1, func(i int) error {
						if i == workers {
							<-running
							err := r.Send(r.ctx, 0, signalTag, nil)
							if end == "reader closes" {
								err = errors.Join(err, r.Close())
							}
							return err
						}
						for dst := make([]byte, frameSize); ; clear(dst) {
							err := r.Get(r.ctx, key, 0, dst)
							if slices.ContainsFunc(allowed, func(target error) bool { return errors.Is(err, target) }) {
								return nil
							}
							if err := errors.Join(err, verify(dst, 1)); err != nil {
								return err
							}
							select {
							case running <- struct{}{}:
							default:
							}
						}
					})
				})
			})
		}
	}, pathSM, pathAuto, allPaths[3])
}
