package netconn_test

import (
	"io"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// A raw read sees only the socket. It must not report an idle connection, or the end of one, while
// bytes wait in shared memory.
func TestTheDescriptorDoesNotHideUnreadBytes(t *testing.T) {
	a, b := pair(t, "vader")
	raw, err := a.SyscallConn()
	require.NoError(t, err)
	readRaw := func() error {
		return raw.Read(func(fd uintptr) bool {
			_, _ = syscall.Read(int(fd), make([]byte, 1))
			return true
		})
	}
	require.NoError(t, send(b, 100))
	require.ErrorContains(t, readRaw(), "through shared memory")
	require.NoError(t, receive(a, 100))
	require.ErrorIs(t, checkIdle(t, a), syscall.EAGAIN)

	require.NoError(t, send(b, 200))
	require.NoError(t, b.Close())
	require.ErrorContains(t, readRaw(), "through shared memory")
	require.NoError(t, receive(a, 200))
	require.Equal(t, io.EOF, checkIdle(t, a))
	atEOF(t, a)
}
