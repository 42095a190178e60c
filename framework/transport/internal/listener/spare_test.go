package listener

import (
	"context"
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestNoDialOpensASocketWhileASpareIsFree(t *testing.T) {
	var s spare
	defer s.close()
	require.NoError(t, s.hold(func() (int, error) {
		if swapLock.TryRLock() {
			swapLock.RUnlock()
			t.Error("a dial could take the spare's number")
		}
		return idleSocket()
	}))
}

func TestDialLeavesSparesFreeToTradeHoweverItEnds(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, ctx := range []context.Context{t.Context(), ended} {
		sock, err := DialTCP(ctx, net.Dialer{}, listener.Addr().(*net.TCPAddr).AddrPort())
		require.Equal(t, ctx.Err() != nil, err != nil, "%v", err)
		if err == nil {
			require.NoError(t, sock.Close())
		}
		var s spare
		require.NoError(t, s.hold(idleSocket)) // hangs if the dial kept the lock
		s.close()
	}
}

func TestNoDialerIsRefusedOnceDescriptorsAreFree(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	require.NoError(t, listener.SetDeadline(time.Now().Add(HandshakeTimeout/2)))
	s, err := newSpare(listener)
	require.NoError(t, err)
	defer s.close()
	for range 3 {
		near, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		require.True(t, s.refuse(syscall.EMFILE)) // a shortage that has passed
		far, err := listener.Accept()
		require.NoError(t, err, "the dialer was refused")
		require.NoError(t, errors.Join(near.Close(), far.Close()))
	}
}
