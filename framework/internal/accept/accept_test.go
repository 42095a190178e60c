package accept

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The handshake is one byte, after which the caller is trusted, and then another.
func TestOldestUntrustedCallerMakesWay(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	a := Start(listener, Config[net.Conn]{
		Timeout: time.Minute, Limit: 2, Backlog: 8, Discard: func(c net.Conn) { _ = c.Close() },
		Handshake: func(sock net.Conn, trusted func()) (net.Conn, error) {
			if _, err := io.CopyN(io.Discard, sock, 1); err != nil {
				return nil, err
			}
			trusted()
			_, _ = sock.Write([]byte{1})
			_, err := io.CopyN(io.Discard, sock, 1)
			return sock, err
		},
	})
	dial := func() net.Conn {
		c, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	read := func(c net.Conn) error {
		_, err := c.Read(make([]byte, 1))
		return err
	}
	member := dial()
	_, _ = member.Write([]byte{1})
	require.NoError(t, read(member))
	oldest, next := dial(), dial()
	dial()
	require.Error(t, read(oldest))

	_, _ = member.Write([]byte{1})
	require.NoError(t, (<-a.Results()).Close())
	require.NoError(t, a.Close())
	require.Error(t, read(next))
	require.NoError(t, a.Close())
}
