//go:build linux

package e2e

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/testsuite/commtest"
)

// The owner has more long sends pending than there are words to settle copies with.
func TestNothingTouchesAWindowAfterItsClose(t *testing.T) {
	t.Parallel()
	const size, rounds = 2 * mib, 8
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with("comm_credit", "4m"), func(r rank) {
			ctx, cancel := context.WithCancel(r.ctx)
			defer cancel()
			var pending []comm.Request
			for round := range rounds {
				buf, put := r.buffer(size, round%2 == 0), round%4 < 2
				if r.Rank() == 1 {
					r.accessUntilClosed(r.keyFrom(0), fill(buf, 1), put)
					continue
				}
				for long := r.buffer(200*kib, true); round == rounds/2 && len(pending) < 4200; {
					pending = append(pending, r.Isend(ctx, 1, 9, long))
				}
				w := r.expose(fill(buf, 1), pool.ReadWrite, 1)
				r.await(1)
				r.ok(w.Close())
				clear(buf)
				r.await(1)
				require.Equal(t, size, bytes.Count(buf, []byte{0}), "a Put landed after Close")
			}
			cancel()
			for _, send := range pending {
				_, err := send.Wait()
				require.Error(t, err)
			}
			r.barrier()
		})
	})
}

// accessUntilClosed tells the owner when it has begun, and when it has been refused.
func (r rank) accessUntilClosed(key, buf []byte, put bool) {
	for i := 0; ; i++ {
		var err error
		if put {
			err = r.Put(r.ctx, key, 0, buf)
		} else if err = r.Get(r.ctx, key, 0, buf); err == nil {
			require.NoError(r.t, verify(buf, 1), "a Get has bytes from after Close")
		}
		if errors.Is(err, comm.ErrKey) {
			r.notify(0)
			return
		}
		r.ok(err)
		if i == 0 {
			r.notify(0)
		}
	}
}

// The viewer's goodbye finds the owner stopped, with its queue full or not.
func TestViewLastsUntilItsProcessEnds(t *testing.T) {
	t.Parallel()
	for name, full := range map[string]bool{"full queue": true, "empty queue": false} {
		t.Run(name, func(t *testing.T) {
			opts := append(pathAuto.with(roomForOneFrame...), commtest.ExpectDeath(1), commtest.WithParam("comm_linger", "200ms"))
			spawn(t, 2, opts, func(r rank) {
				if r.Rank() == 1 {
					resumed := make(chan os.Signal, 1)
					signal.Notify(resumed, syscall.SIGUSR1)
					r.sendPID(0)
					owner := r.pidFrom(0)
					view := r.attach(r.keyFrom(0))
					thaw := r.freeze(owner)
					if full {
						r.sendUntilFull(0, 8)
					}
					_ = r.Close() // whether the goodbye found room is not the subject
					thaw()
					<-resumed
					r.ok(verify(view.Bytes(), 1))
					os.Exit(0)
				}
				viewer, frame := r.pidFrom(1), r.newFrame()
				r.sendPID(1)
				r.expose(frame, pool.Read, 1)
				r.eventually("the viewer has closed", func() bool { return r.Stats().Peers[1].Gone })
				r.ok(r.Free(frame))
				r.frameIsKept()
				r.ok(syscall.Kill(viewer, syscall.SIGUSR1))
				r.ok(r.Free(r.reclaimFrame()))
			})
		})
	}
}

func TestShortageOfDescriptorsLeavesAttachWorking(t *testing.T) {
	t.Parallel()
	spawn(t, 2, pathAuto.with(), func(r rank) {
		if r.Rank() == 0 {
			buf := fill(r.buffer(mib, true), 1)
			r.await(1)
			r.ok(r.Send(r.ctx, 1, 1, buf))
			r.await(1)
			r.expose(buf, pool.Read, 1)
			r.await(1)
			return
		}
		restore := r.useUpDescriptors()
		r.notify(0)
		r.expect(0, 1, mib, 1)
		restore()
		r.notify(0)
		view := r.attach(r.keyFrom(0))
		r.ok(errors.Join(verify(view.Bytes(), 1), view.Close()))
		r.notify(0)
	})
}
