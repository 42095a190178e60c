//go:build linux

package e2e

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

func TestProcNullSucceedsAtOnce(t *testing.T) {
	run(t, 1, pathAuto.with(), func(r rank) {
		nothing := func(status comm.Status, err error) {
			r.ok(err)
			require.Equal(t, []int{comm.ProcNull, 0}, []int{status.Source, status.Size})
		}
		buf := pattern(mib, 1)
		r.ok(r.Send(r.ctx, comm.ProcNull, 0, buf))
		nothing(r.Isend(r.ctx, comm.ProcNull, 0, buf).Wait())
		nothing(r.Recv(r.ctx, comm.ProcNull, 0, buf))
		nothing(r.Irecv(r.ctx, comm.ProcNull, comm.AnyTag, buf).Wait())
		nothing(r.Probe(r.ctx, comm.ProcNull, 0))
		status, found, err := r.Iprobe(comm.ProcNull, 0)
		nothing(status, err)
		require.True(t, found)
		r.ok(verify(buf, 1))
	})
}

func TestIprobeAndTestAdvanceTransfers(t *testing.T) {
	onPaths(t, func(t *testing.T, p path) {
		run(t, 2, p.with(), func(r rank) {
			finish := func(request comm.Request) {
				for done := false; !done; {
					var err error
					_, done, err = request.Test()
					r.ok(err)
				}
			}
			if r.Rank() == 0 {
				r.await(1)
				finish(r.Isend(r.ctx, 1, 7, pattern(mib, 1)))
				return
			}
			status, found, err := r.Iprobe(comm.AnySource, 7)
			require.False(t, found)
			for r.notify(0); !found && err == nil; {
				status, found, err = r.Iprobe(comm.AnySource, 7)
			}
			r.ok(err)
			buf := make([]byte, status.Size)
			receive := r.Irecv(r.ctx, status.Source, status.Tag, buf)
			finish(receive)
			_, err = receive.Wait()
			require.Error(t, err, "Test has spent the request")
			require.Equal(t, pattern(mib, 1), buf)
		})
	}, mainPaths...)
}

// A second Wait on a send may repeat the outcome or be refused. Either way it must not touch
// the requests that were started since.
func TestSecondWaitOnASendDoesNoHarm(t *testing.T) {
	run(t, 2, pathAuto.with(), func(r rank) {
		for _, size := range []int{8, mib} {
			if r.Rank() == 1 {
				r.expect(0, 1, size, 1)
				r.await(0)
				r.expect(0, 1, mib, 2)
				r.notify(0)
				continue
			}
			finished := r.Isend(r.ctx, 1, 1, pattern(size, 1))
			r.wait(finished)
			later := []comm.Request{r.Isend(r.ctx, 1, 1, pattern(mib, 2)), r.Irecv(r.ctx, 1, signalTag, nil)}
			for range 3 {
				if _, err := finished.Wait(); err != nil {
					require.ErrorContains(t, err, "already")
				}
			}
			for _, request := range later {
				_, done, err := request.Test()
				r.ok(err)
				require.False(t, done)
			}
			r.notify(1)
			r.wait(later...)
		}
	})
}

func TestWaitAnyEndsOneRequest(t *testing.T) {
	order := []int{2, 0, 3}
	onPaths(t, func(t *testing.T, p path) {
		run(t, 2, p.with(), func(r rank) {
			dup := r.derive(r.Dup(r.ctx))
			on := []rank{r, r, dup, r}
			if r.Rank() == 0 {
				for _, tag := range order {
					r.await(1)
					r.ok(on[tag].Send(r.ctx, 1, tag, nil))
				}
				return
			}
			requests := make([]comm.Request, 4)
			for _, tag := range order {
				requests[tag] = on[tag].Irecv(r.ctx, 0, tag, nil)
			}
			ended, cancel := context.WithCancel(r.ctx)
			cancel()
			index, _, err := comm.WaitAny(ended, requests)
			require.ErrorIs(t, err, context.Canceled)
			require.Equal(t, -1, index)
			for _, tag := range order {
				r.notify(0)
				index, status, err := comm.WaitAny(r.ctx, requests)
				r.ok(err)
				require.Equal(t, []int{tag, tag}, []int{index, status.Tag})
				require.Zero(t, requests[tag])
			}
			index, _, err = comm.WaitAny(r.ctx, requests)
			r.ok(err)
			require.Equal(t, -1, index)
		})
	}, mainPaths...)
}
