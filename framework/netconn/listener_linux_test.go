package netconn_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/netconn"
)

// plainClient connects without netconn and says something.
func plainClient(t *testing.T, path, says string) net.Conn {
	t.Helper()
	c, err := new(net.Dialer).DialContext(t.Context(), "unix", path)
	require.NoError(t, err)
	keep(t, c)
	if says != "" {
		_, err = io.WriteString(c, says)
		require.NoError(t, err)
	}
	return c
}

func plainListener(t *testing.T) (net.Listener, string) {
	path := newPath(t)
	l, err := new(net.ListenConfig).Listen(t.Context(), "unix", path)
	require.NoError(t, err)
	keep(t, l)
	return l, path
}

func hungUp(t *testing.T, c net.Conn) {
	t.Helper()
	if _, err := io.Copy(io.Discard, c); err != nil {
		require.ErrorIs(t, err, syscall.ECONNRESET)
	}
}

func tryDial(ctx context.Context, path string) error {
	c, err := netconn.Dial(ctx, path, using(""))
	if err == nil {
		_ = c.Close()
	}
	return err
}

func TestAddresses(t *testing.T) {
	path, abstract := newPath(t), "@netconn-"+rand.Text()
	for _, c := range [][3]string{{path, "unix://" + path, path}, {"unix://" + path, path, path}, {abstract, abstract, abstract}} {
		l := listen(t, c[0])
		client, server := dial(t, c[1], ""), accept(t, l)
		carriedBy(t, "vader", client, server)
		for _, addr := range []net.Addr{l.Addr(), client.RemoteAddr(), server.LocalAddr()} {
			require.Equal(t, c[2], addr.String())
		}
		require.Equal(t, client.LocalAddr(), server.RemoteAddr())
		require.NoError(t, l.Close())
	}
	for _, bad := range []string{"", "unix://", path + "/missing/s"} {
		_, err := netconn.Listen(bad, using(""))
		require.Error(t, err, "%q", bad)
		require.Error(t, tryDial(t.Context(), bad), "%q", bad)
	}
	_, err := netconn.Listen(path, using("vadr"))
	require.ErrorContains(t, err, "vadr")
	require.NoFileExists(t, path)
}

func TestClosedListenerLeavesOnlyAcceptedConnections(t *testing.T) {
	path := newPath(t)
	l := listen(t, path)
	client, server := dial(t, path, ""), accept(t, l)
	silent, unaccepted := plainClient(t, path, ""), dial(t, path, "")
	require.NoError(t, l.Close())
	require.NoFileExists(t, path)
	require.ErrorIs(t, l.Close(), net.ErrClosed)
	hungUp(t, silent)
	atEOF(t, unaccepted)
	converse(t, client, server)

	l = listen(t, path)
	next := func() error {
		_, err := l.Accept()
		return err
	}
	done := blocked(t, next)
	require.NoError(t, l.Close())
	require.ErrorIs(t, <-done, net.ErrClosed)
	require.ErrorIs(t, next(), net.ErrClosed)
}

func TestContextCoversOnlyTheDial(t *testing.T) {
	eachCarrier(t, func(t *testing.T, carrier string) {
		path := newPath(t)
		l := listen(t, path)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		client, err := netconn.Dial(ctx, path, atOnce(carrier)...)
		require.NoError(t, err)
		keep(t, client)
		server := accept(t, l)
		done := blocked(t, func() error { return readByte(client) })
		cancel()
		require.NoError(t, errors.Join(send(server, 1), <-done))
		converse(t, client, server)
	})
}

func TestSocketFileOfALiveServerIsKeptAndOfADeadOneReplaced(t *testing.T) {
	t.Parallel()
	path, server := newPath(t), startChild(t)
	server.Do(order{Verb: "listen", Path: path})
	_, err := netconn.Listen(path, using(""))
	require.ErrorIs(t, err, syscall.EADDRINUSE)
	c := dial(t, path, "")
	server.Do(order{Verb: "accept", N: 2}) // the first is how Listen found the server alive
	server.Do(order{Verb: "send", N: 100})
	require.NoError(t, receive(c, 100))

	server.Kill()
	require.FileExists(t, path)
	require.ErrorIs(t, tryDial(t.Context(), path), syscall.ECONNREFUSED)
	l := listen(t, path)
	converse(t, dial(t, path, ""), accept(t, l))
}

func TestOtherFilesAreNeverReplaced(t *testing.T) {
	_, path := plainListener(t)
	_, err := netconn.Listen(path, using(""))
	require.ErrorIs(t, err, syscall.EADDRINUSE)

	path = newPath(t)
	require.NoError(t, os.WriteFile(path, []byte("data"), 0o600))
	_, err = netconn.Listen(path, using(""))
	require.Error(t, err)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "data", string(data))
}

func TestMode(t *testing.T) {
	for _, mode := range []fs.FileMode{0o600, 0o660, 0o777} {
		path := newPath(t)
		l := listen(t, path, netconn.WithMode(mode))
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Equal(t, fs.ModeSocket|mode, info.Mode())
		converse(t, dial(t, path, ""), accept(t, l))
	}
	_, err := netconn.Listen("@netconn-"+rand.Text(), using(""), netconn.WithMode(0o600))
	require.ErrorContains(t, err, "no permissions")
	_, err = netconn.Listen(newPath(t), using(""), netconn.WithMode(fs.ModeSetuid|0o600))
	require.ErrorContains(t, err, "permission bits")
}
