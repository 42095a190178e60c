package transport

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gomca/gomca/framework/internal/secret"
	"github.com/gomca/gomca/framework/transport/internal/listener"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A bare connection is all that a listener needs of one.
type bare struct {
	Conn
	sock *net.UnixConn
}

func (b bare) Close() error { return b.sock.Close() }

type house struct {
	*local
	setups atomic.Int32
}

func listen(t *testing.T, env Env) *house {
	h := &house{}
	l, err := ListenLocal(env, "test", func(sock *net.UnixConn, _ bool) (Conn, error) {
		h.setups.Add(1)
		return bare{sock: sock}, nil
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	h.local = l.(*local)
	return h
}

func (h *house) stranger(t *testing.T) net.Conn {
	path, ok := h.path(h.Addr())
	require.True(t, ok)
	sock, err := net.Dial("unix", path)
	require.NoError(t, err)
	require.NoError(t, sock.SetDeadline(time.Now().Add(listener.HandshakeTimeout/2)))
	t.Cleanup(func() { _ = sock.Close() })
	return sock
}

func (h *house) visit(t *testing.T, host *house) {
	ctx, cancel := context.WithTimeout(t.Context(), listener.HandshakeTimeout/2)
	defer cancel()
	near, err := h.Dial(ctx, host.Addr())
	require.NoError(t, err)
	defer near.Close()
	far, err := host.Accept(ctx)
	require.NoError(t, err)
	require.NoError(t, far.Close())
}

func requireHangUp(t *testing.T, sock net.Conn) {
	t.Helper()
	_, err := io.Copy(io.Discard, sock)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

var member = Env{Host: "here", Secret: []byte("secret")}

func TestStrangersAreRefusedAndMembersGetIn(t *testing.T) {
	h := listen(t, member)
	silent := h.stranger(t)
	for _, says := range [][]byte{bytes.Repeat([]byte("garbage"), 20), listener.Protocol.Encode(2, make([]byte, 64))} {
		sock := h.stranger(t)
		_, err := sock.Write(says)
		require.NoError(t, err)
		requireHangUp(t, sock)
	}
	_, err := listen(t, Env{Host: "here", Secret: []byte("other")}).Dial(t.Context(), h.Addr())
	require.ErrorIs(t, err, secret.ErrWrong)

	listen(t, member).visit(t, h)
	require.NoError(t, h.Close())
	requireHangUp(t, silent)
	require.EqualValues(t, 1, h.setups.Load())
}

func TestOldestSilentStrangerMakesWay(t *testing.T) {
	h := listen(t, member)
	oldest := h.stranger(t)
	for i := range listener.MaxUnproven {
		h.stranger(t)
		if i%64 == 0 { // which also keeps the listener's backlog short
			h.visit(t, h)
		}
	}
	requireHangUp(t, oldest)
	h.visit(t, h)
}

func folder(t *testing.T) string {
	dir, err := os.MkdirTemp("", "gomca") // TempDir may be too long for a socket
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func TestSocketFilesStayInTheirFolderAndAreRemoved(t *testing.T) {
	dir, a, b := folder(t), member, member
	a.SocketPrefix, b.SocketPrefix = filepath.Join(dir, "0"), filepath.Join(dir, "1")
	from, to := listen(t, a), listen(t, b)
	from.visit(t, to)
	for _, addr := range []string{"there\x001.test", "here\x00../1.test", "here\x00", "here", "here\x00a\x00b"} {
		require.False(t, from.Reaches([]byte(addr)), "%q", addr)
	}
	require.NoError(t, to.Close())
	require.NoFileExists(t, b.SocketPrefix+".test")
	_, err := from.Dial(t.Context(), to.Addr())
	require.ErrorIs(t, err, ErrGone)
}

func TestDialOfASilentListenerCanBeCancelled(t *testing.T) {
	dir, env := folder(t), member
	env.SocketPrefix = filepath.Join(dir, "0")
	silent, err := net.Listen("unix", filepath.Join(dir, "1.test"))
	require.NoError(t, err)
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err = listen(t, env).Dial(ctx, []byte("here\x001.test"))
	require.ErrorIs(t, err, context.DeadlineExceeded)
}
