//go:build linux

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"expvar"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/commtest"
)

func TestDumpShowsWhyAReceiveWaits(t *testing.T) {
	t.Parallel()
	spawn(t, 2, []commtest.Option{commtest.WithParam("verbose", "1")}, func(r rank) {
		if r.Rank() == 1 {
			_, err := r.Recv(r.ctx, 0, 0, nil)
			r.ok(err)
			r.ok(r.Send(r.ctx, 0, 8, []byte("wrong")))
			r.barrier()
			return
		}
		var log bytes.Buffer
		slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
		r.ok(r.Send(r.ctx, r.Rank(), 0, nil)) // a connection that only this rank can start
		r.ok(r.Send(r.ctx, 1, 0, nil))
		ctx, cancel := context.WithCancel(r.ctx)
		stuck := r.Irecv(ctx, 1, 7, make([]byte, 64))
		_, err := r.Probe(r.ctx, 1, 8)
		r.ok(err)

		var dump strings.Builder
		r.ok(r.Dump(&dump))
		require.Contains(t, dump.String(), "receive, waiting for a message: rank 1, tag 7, 64 bytes")
		require.Contains(t, dump.String(), "message with no receive: rank 1, tag 8, 5 bytes")
		require.Contains(t, dump.String(), "rank 1: over vader; credit left")

		expvar.Publish("gomca", r.Var())
		var stats comm.Stats
		r.ok(json.Unmarshal([]byte(expvar.Get("gomca").String()), &stats))
		require.EqualValues(t, 1, stats.Peers[1].MessagesSent)

		cancel()
		_, err = stuck.Wait()
		require.ErrorIs(t, err, context.Canceled)
		r.barrier()
		r.ok(r.Close()) // nothing logs after this
		require.Contains(t, log.String(), `msg="gomca: connected" rank=0 peer=0 transport=self`)
	})
}

func TestQuitSignalDumpsAndEndsTheRank(t *testing.T) {
	t.Parallel()
	spawn(t, 2, []commtest.Option{commtest.ExpectDeath(1)}, func(r rank) {
		if r.Rank() == 1 {
			path, _, err := r.RecvBytes(r.ctx, 0, 0)
			r.ok(err)
			stderr, err := os.Create(string(path))
			r.ok(err)
			r.ok(unix.Dup3(int(stderr.Fd()), 2, 0))
			// End by a signal, as a rank that is expected to die does, with no core file.
			r.ok(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
			debug.SetTraceback("crash")
			stuck := r.Irecv(r.ctx, 0, 7, nil)
			r.ok(unix.Kill(os.Getpid(), unix.SIGQUIT))
			_, err = stuck.Wait()
			r.ok(err)
			return
		}
		path := filepath.Join(t.TempDir(), "stderr")
		r.ok(r.Send(r.ctx, 1, 0, []byte(path)))
		_, err := r.Recv(r.ctx, 1, 0, nil)
		require.ErrorIs(t, err, comm.ErrPeerGone)
		text, err := os.ReadFile(path)
		r.ok(err)
		require.Contains(t, string(text), "gomca: rank 1 of 2: 1 pending")
		require.Contains(t, string(text), "SIGQUIT: quit")
	})
}
