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
				_, err := request.Wait()
				require.Error(t, err, "Test has spent the request")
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
			finish(r.Irecv(r.ctx, status.Source, status.Tag, buf))
			require.Equal(t, pattern(mib, 1), buf)
		})
	}, mainPaths...)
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
