//go:build linux

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
)

// heapAndAlloc is the values of buffer's second argument.
var heapAndAlloc = []bool{false, true}

// expose opens a window and sends its key to some ranks.
func (r rank) expose(buf []byte, access pool.Access, to ...int) *comm.Window {
	r.t.Helper()
	w, err := r.Expose(buf, access)
	r.ok(err)
	for _, peer := range to {
		r.ok(r.Send(r.ctx, peer, 0, w.Key()))
	}
	return w
}

func (r rank) keyFrom(from int) []byte {
	r.t.Helper()
	key, _, err := r.RecvBytes(r.ctx, from, 0)
	r.ok(err)
	return key
}

// fetch gets the start of a window.
func (r rank) fetch(key []byte, size int) []byte {
	r.t.Helper()
	buf := make([]byte, size)
	r.ok(r.Get(r.ctx, key, 0, buf))
	return buf
}

func (r rank) sendPID(to int) {
	r.t.Helper()
	r.ok(r.Send(r.ctx, to, 0, []byte(strconv.Itoa(os.Getpid()))))
}

func (r rank) pidFrom(from int) int {
	r.t.Helper()
	pid, err := strconv.Atoi(string(r.keyFrom(from)))
	r.ok(err)
	return pid
}

// swapPIDs returns the process id of the other of two ranks.
func (r rank) swapPIDs() int {
	r.t.Helper()
	r.sendPID(1 - r.Rank())
	return r.pidFrom(1 - r.Rank())
}

// refuses asserts that every use of a key fails with target and writes nothing here.
func (r rank) refuses(key []byte, target error) {
	r.t.Helper()
	for _, size := range []int{0, 1, 100} {
		buf := pattern(size, 77)
		require.ErrorIs(r.t, r.Put(r.ctx, key, 0, buf), target)
		require.ErrorIs(r.t, r.Get(r.ctx, key, 0, buf), target)
		r.ok(verify(buf, 77))
	}
}

// windowPaths returns the copy paths that a Put or Get may take.
func (p path) windowPaths(alloc bool) []string {
	switch {
	case p.transport != "vader", p.mechanism == "none", p.mechanism == "attach" && !alloc:
		return []string{"pipeline"}
	case p.mechanism == "cma", p.mechanism == "xpmem":
		return []string{p.mechanism}
	case alloc:
		return []string{"attach"}
	}
	return []string{"xpmem", "cma", "pipeline"}
}

func TestPutAndGetGiveTheSameBytesOnEveryPath(t *testing.T) {
	t.Parallel()
	const size = 3*mib + 77
	sizes := []int{0, 1, 7, 64, 4*kib - 1, 6 * kib, 32*kib + 1, 512 * kib, 512*kib + 1}
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			// Each rank works on the other's window, or on its own, and keeps a model of it.
			for _, owner := range []int{1 - r.Rank(), r.Rank()} {
				alloc := r.Rank() == 0
				whole := fill(r.buffer(size+16, alloc), 1)
				r.expose(whole[3:][:size], pool.ReadWrite, owner)
				key, model := r.keyFrom(owner), pattern(size+16, 1)
				local := r.buffer(size+16, owner == 0)
				try := func(offset, n, skew int) {
					src := fill(local[skew:][:n], offset+n)
					r.ok(r.Put(r.ctx, key, offset, src))
					copy(model[3+offset:], src)
					from, to := max(offset-5, 0), min(offset+n+5, size)
					dst := local[7-skew:][:to-from+1]
					clear(dst)
					r.ok(r.Get(r.ctx, key, from, dst[:to-from]))
					require.True(t, bytes.Equal(model[3+from:3+to], dst[:to-from]) && dst[to-from] == 0,
						"%d bytes at %d of rank %d", n, offset, owner)
				}
				try(0, size, 1)
				if owner != r.Rank() {
					require.Contains(t, p.windowPaths(!alloc), r.Stats().Peers[owner].CopyPath)
				}
				for i, n := range sizes {
					for j, offset := range []int{0, 4*kib - 2 + i, size - n} {
						try(offset, n, (i+j)%8)
					}
				}
				// Both ranks did the same, so the model is also that of our own memory.
				r.barrier()
				require.True(t, bytes.Equal(model, whole))
			}
		})
	})
}

func TestPutAndGetWithinOneWindowMoveAsCopyDoes(t *testing.T) {
	run(t, 1, pathAuto.with(), func(r rank) {
		buf, model := pattern(5*mib, 1), pattern(5*mib, 1)
		key := r.expose(buf, pool.ReadWrite).Key()
		r.ok(r.Put(r.ctx, key, 9, buf[:len(buf)-9]))
		copy(model[9:], model)
		r.ok(r.Get(r.ctx, key, 100, buf[:len(buf)-100]))
		copy(model, model[100:])
		require.True(t, bytes.Equal(model, buf))
	})
}

func TestPutIsInPlaceWhileTheTargetComputes(t *testing.T) {
	t.Parallel()
	const size = mib + 3
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			done := make(chan os.Signal, 1)
			signal.Notify(done, syscall.SIGUSR1)
			pid := r.swapPIDs()
			for _, alloc := range heapAndAlloc {
				if r.Rank() == 0 {
					key := r.keyFrom(1)
					r.ok(verify(r.fetch(key, size), 1))
					r.ok(r.Put(r.ctx, key, 0, pattern(size, 2)))
					r.ok(syscall.Kill(pid, syscall.SIGUSR1))
					continue
				}
				buf := fill(r.buffer(size, alloc), 1)
				r.expose(buf, pool.ReadWrite, 0)
				for len(done) == 0 {
					r.ok(r.ctx.Err())
				}
				<-done
				if raceDetector {
					r.Stats() // the detector sees order in a lock, but not in a signal
				}
				r.ok(verify(buf, 2))
			}
		})
	})
}

func TestRefusedAccessChangesNothing(t *testing.T) {
	t.Parallel()
	const size = 40 * kib
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			for _, owner := range []int{1 - r.Rank(), r.Rank()} {
				buf, local := fill(r.buffer(size, r.Rank() == 0), 1), pattern(size+1, 2)
				open := func(access pool.Access) (*comm.Window, []byte) {
					return r.expose(buf, access, owner), r.keyFrom(owner)
				}
				_, readOnly := open(pool.Read)
				_, writeOnly := open(pool.Write)
				used, usedKey := open(pool.ReadWrite)
				unused, unusedKey := open(pool.ReadWrite)
				r.ok(verify(r.fetch(usedKey, size), 1))

				for _, c := range [][2]int{{-1, 1}, {0, size + 1}, {1, size}, {size, 1}, {size + 1, 0}, {math.MaxInt, 2}, {math.MinInt, 0}} {
					require.ErrorIs(t, r.Put(r.ctx, usedKey, c[0], local[:c[1]]), comm.ErrAccess, "%v", c)
					require.ErrorIs(t, r.Get(r.ctx, usedKey, c[0], local[:c[1]]), comm.ErrAccess, "%v", c)
				}
				require.ErrorIs(t, r.Put(r.ctx, readOnly, 0, local[:size]), comm.ErrAccess)
				require.ErrorIs(t, r.Get(r.ctx, writeOnly, 0, local[:size]), comm.ErrAccess)
				_, err := r.Attach(r.ctx, writeOnly)
				require.ErrorIs(t, err, comm.ErrAccess)

				for _, key := range [][]byte{nil, usedKey[1:], append(slices.Clone(usedKey), 0)} {
					r.refuses(key, comm.ErrKey)
				}
				for bit := range 8 * len(usedKey) {
					key := slices.Clone(usedKey)
					key[bit/8] ^= 1 << (bit % 8)
					require.ErrorIs(t, r.Put(r.ctx, key, 0, local[:8]), comm.ErrKey)
				}

				r.barrier()
				r.ok(errors.Join(used.Close(), used.Close(), unused.Close()))
				_, reopened := open(pool.ReadWrite) // the same memory revives no key
				r.refuses(usedKey, comm.ErrKey)
				r.refuses(unusedKey, comm.ErrKey)
				r.ok(verify(r.fetch(reopened, size), 1))
				r.barrier()
				r.ok(errors.Join(verify(buf, 1), verify(local, 2)))
			}
		})
	})
}

func TestKeyOfAnotherJobIsRefused(t *testing.T) {
	var foreign []byte
	for range 2 { // the jobs are alike in all but their identity
		var own []byte
		run(t, 2, pathAuto.with(), func(r rank) {
			buf := pattern(100, 1)
			w := r.expose(buf, pool.ReadWrite)
			if r.Rank() == 0 {
				own = w.Key()
			}
			if foreign != nil {
				r.refuses(foreign, comm.ErrKey)
				_, err := r.Attach(r.ctx, foreign)
				require.ErrorContains(t, err, "another job")
			}
			r.barrier()
			r.ok(verify(buf, 1))
		})
		foreign = own
	}
}

func TestEmptyWindowAndBadExpose(t *testing.T) {
	run(t, 2, pathAuto.with(), func(r rank) {
		_, err := r.Expose(make([]byte, 1), 0)
		require.ErrorContains(t, err, "pool.Read")
		r.expose(nil, pool.ReadWrite, 1-r.Rank())
		key := r.keyFrom(1 - r.Rank())
		r.ok(errors.Join(r.Put(r.ctx, key, 0, nil), r.Get(r.ctx, key, 0, nil)))
		require.ErrorIs(t, r.Put(r.ctx, key, 0, []byte{1}), comm.ErrAccess)
		_, err = r.Attach(r.ctx, key)
		require.ErrorIs(t, err, comm.ErrNoAttach)
		r.barrier()
	})
}

func TestCancelledPutAndGetSpareLaterOnes(t *testing.T) {
	t.Parallel()
	const size = mib + 100*kib
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			buf, cancelled := fill(r.buffer(size, r.Rank() == 0), 1), 0
			want, dst := pattern(size, 1), make([]byte, size)
			for _, looks := range []int{0, 1, 2, 3, 5, 13, 34} {
				w := r.expose(buf, pool.ReadWrite, 1-r.Rank()) // a new one, to cancel its first use too
				key := r.keyFrom(1 - r.Rank())
				try := func(call func(context.Context, []byte, int, []byte) error, local []byte) {
					ctx := newFuse(looks, time.Second)
					defer ctx.cancel()
					if err := call(ctx, key, 0, local); err != nil {
						require.ErrorIs(t, err, context.Canceled)
						cancelled++
					}
				}
				try(r.Get, dst)
				fill(dst, 2) // nothing may write it any more
				src := slices.Clone(want)
				try(r.Put, src)
				clear(src) // nor send this
				r.ok(errors.Join(verify(r.fetch(key, size), 1), verify(dst, 2)))
				r.barrier()
				r.ok(w.Close())
			}
			require.Greater(t, cancelled, 2)
		})
	})
}

func TestManyWindowsAndGoroutines(t *testing.T) {
	t.Parallel()
	const windows, workers, slot = 150, 8, 1001
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(tinyLimits...), func(r rank) {
			var bufs, keys [windows][]byte
			for i := range bufs {
				bufs[i] = r.buffer(workers*slot, i%2 == 0)
				r.expose(bufs[i], pool.ReadWrite, 1-r.Rank())
				keys[i] = r.keyFrom(1 - r.Rank())
			}
			r.together(workers+1, func(worker int) error {
				if worker == workers { // messages share the connection
					send := r.Isend(r.ctx, 1-r.Rank(), 1, pattern(100*kib, 1))
					got, _, err := r.RecvBytes(r.ctx, 1-r.Rank(), 1)
					_, sendErr := send.Wait()
					return errors.Join(err, sendErr, verify(got, 1))
				}
				got := make([]byte, slot)
				for step := range windows {
					i := (step + worker/2*40) % windows
					seed := i*workers + worker
					if err := errors.Join(r.Put(r.ctx, keys[i], worker*slot, pattern(slot, seed)),
						r.Get(r.ctx, keys[i], worker*slot, got), verify(got, seed)); err != nil {
						return fmt.Errorf("window %d: %w", i, err)
					}
				}
				return nil
			})
			r.barrier()
			for seed := range windows * workers {
				r.ok(verify(bufs[seed/workers][seed%workers*slot:][:slot], seed))
			}
		})
	})
}

func TestRecvBytesTakesEachMessageOnceAndWhole(t *testing.T) {
	t.Parallel()
	const workers, each = 4, 8
	sizes := []int{0, 1, 100, 4 * kib, 5 * kib, 40 * kib, 300 * kib, mib + 1}
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 3, p.with(), func(r rank) {
			if r.Rank() > 0 {
				var sends []comm.Request
				for tag := range workers * each / 2 {
					sends = append(sends, r.Isend(r.ctx, 0, tag, fill(r.buffer(sizes[tag%len(sizes)], r.Rank() == 1), 100*r.Rank()+tag)))
				}
				r.wait(sends...)
				r.await(0)
				return
			}
			var seeds [workers * each]int
			r.together(workers, func(worker int) error {
				for i := range each {
					got, status, err := r.RecvBytes(r.ctx, comm.AnySource, comm.AnyTag)
					if err != nil {
						return err
					}
					seed := 100*status.Source + status.Tag
					seeds[worker*each+i] = seed
					if err := verify(got, seed); err != nil || len(got) != status.Size || len(got) != sizes[status.Tag%len(sizes)] {
						return errors.Join(err, fmt.Errorf("%d bytes for %+v", len(got), status))
					}
				}
				return nil
			})
			slices.Sort(seeds[:])
			require.Len(t, slices.Compact(seeds[:]), workers*each)

			ctx, cancel := context.WithTimeout(r.ctx, time.Millisecond)
			defer cancel()
			got, _, err := r.RecvBytes(ctx, comm.AnySource, comm.AnyTag)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.Nil(t, got)
			r.notify(1)
			r.notify(2)
			_, _, err = r.RecvBytes(r.ctx, 1, 0)
			r.gone(err, 1)
		})
	})
}
