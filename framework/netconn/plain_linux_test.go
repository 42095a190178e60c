package netconn_test

import (
	"crypto/rand"
	"errors"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/netconn"
)

func TestPlainEndsSeeOnlyTheProgramsBytes(t *testing.T) {
	path := newPath(t)
	l := listen(t, path)
	plain, plainPath := plainListener(t)
	for _, clientFirst := range []bool{true, false} {
		ours := dial(t, plainPath, "later")
		theirs, err := plain.Accept()
		require.NoError(t, err)
		keep(t, theirs)
		for _, ends := range [][2]net.Conn{{plainClient(t, path, ""), accept(t, l)}, {ours, theirs}} {
			if !clientFirst {
				ends[0], ends[1] = ends[1], ends[0]
			}
			for range 50 { // enough for an upgrade, which must not be tried
				converse(t, ends[0], ends[1])
			}
			require.NoError(t, ends[0].Close())
			atEOF(t, ends[1])
		}
		require.Contains(t, ours.Stats().Fallback, "does not use netconn")
	}
	require.EqualValues(t, 2, l.(*netconn.Listener).Stats().Plain)
}

func TestRequiringSharedMemoryRefusesPlainEnds(t *testing.T) {
	_, plainPath := plainListener(t)
	_, err := netconn.Dial(t.Context(), plainPath, atOnce("")...)
	require.ErrorContains(t, err, "does not use netconn")

	for _, path := range []string{newPath(t), "@netconn-" + rand.Text(), newPath(t) + strings.Repeat("x", 120)} {
		l := listen(t, path, netconn.RequireSharedMemory())
		if len(path) < 100 {
			hungUp(t, plainClient(t, path, ""))
		}
		_, err = netconn.Dial(t.Context(), path, using("socket"))
		require.ErrorContains(t, err, "in common")
		client, server := dial(t, path, "later"), accept(t, l)
		carriedBy(t, "vader", client, server)
		converse(t, client, server)
	}
}

// checkIdle is what connection pools do.
func checkIdle(t *testing.T, c *netconn.Conn) (err error) {
	raw, rawErr := c.SyscallConn()
	require.NoError(t, rawErr)
	require.NoError(t, raw.Read(func(fd uintptr) bool {
		var n int
		n, err = syscall.Read(int(fd), make([]byte, 1))
		if n == 0 {
			err = io.EOF
		}
		return true
	}))
	return err
}

// A child that another test is starting holds a copy of every socket until its exec, and would delay the end.
func TestTheDescriptorShowsWhetherThePeerHasClosed(t *testing.T) {
	eachCarrierAlone(t, func(t *testing.T, carrier string) {
		a, b := pair(t, carrier)
		for range 3 {
			require.ErrorIs(t, checkIdle(t, a), syscall.EAGAIN)
			read := blocked(t, func() error { return readByte(a) }) // so that the doorbell rings
			require.NoError(t, errors.Join(send(b, 1), <-read))
			converse(t, a, b)
		}
		require.NoError(t, b.Close())
		require.Equal(t, io.EOF, checkIdle(t, a))
	})
}

func TestTheDescriptorCannotCorruptTheStream(t *testing.T) {
	write := func(fd uintptr) { _, _ = syscall.Write(int(fd), noise[:1]) }
	a, b := pair(t, "vader")
	converse(t, a, b)
	raw, err := a.SyscallConn()
	require.NoError(t, err)
	require.ErrorContains(t, raw.Write(func(fd uintptr) bool { write(fd); return true }), "through shared memory")
	require.ErrorContains(t, raw.Read(func(uintptr) bool { return false }), "through shared memory")
	converse(t, a, b)
	require.ErrorContains(t, raw.Control(write), "through shared memory")
	require.ErrorIs(t, send(a, 1), net.ErrClosed)

	path := newPath(t)
	l := listen(t, path)
	a, b = dial(t, path, "later"), accept(t, l)
	raw, err = b.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Write(func(fd uintptr) bool { write(fd); return true }))
	require.NoError(t, receive(a, 1))
	keepBusy(t, func() { converse(t, a, b) }, a)
	require.Contains(t, a.Stats().Fallback, "SyscallConn")
}
