package accept

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The member is told that it is in, and its handshake then stalls until the time-out has
// dropped a stranger who came later.
func TestOnlyUntrustedCallersTimeOut(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	a := Start(listener, Config[net.Conn]{
		Timeout: 20 * time.Millisecond, Limit: 8, Backlog: 8, Discard: func(c net.Conn) { _ = c.Close() },
		Handshake: func(sock net.Conn, trusted func()) (net.Conn, error) {
			if _, err := io.CopyN(io.Discard, sock, 1); err != nil {
				return nil, err
			}
			trusted()
			_, _ = sock.Write([]byte{1})
			_, err := io.CopyN(io.Discard, sock, 1)
			_, _ = sock.Write([]byte{2})
			return sock, err
		},
	})
	defer a.Close()
	dial := func() net.Conn {
		c, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	exchange := func(c net.Conn) error {
		_, _ = c.Write([]byte{1})
		_, err := c.Read(make([]byte, 1))
		return err
	}
	member := dial()
	for exchange(member) != nil { // on a busy machine its time may run out before it is trusted
		member = dial()
	}
	for range 2 {
		_, err = dial().Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
	}
	require.NoError(t, exchange(member))
	require.NoError(t, (<-a.Results()).Close())
}
