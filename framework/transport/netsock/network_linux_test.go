package netsock

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/secret"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/framework/transport/internal/listener"
)

func listenOnLoopback(t *testing.T) transport.Transport {
	l, err := ListenNetwork(transport.Env{Host: "here", Secret: []byte("secret")}, "test", Network{}, func(sock *net.TCPConn, _ bool) (transport.Conn, error) {
		return bareTCP{sock: sock}, nil
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

type bareTCP struct {
	transport.Conn
	sock *net.TCPConn
}

func (b bareTCP) Close() error { return b.sock.Close() }

// The peer has two addresses. It has answered at the first, which now refuses.
func TestDialIsRefusedOnlyIfNoAddressMayHaveThePeer(t *testing.T) {
	for name, c := range map[string]struct {
		second func(net.Conn) // what answers at the second address, if anything
		gone   bool
		says   string
	}{
		"both refuse":           {nil, true, "refused"},
		"one lacks descriptors": {func(sock net.Conn) { _, _ = sock.Write(listener.NoDescriptors) }, false, "RLIMIT_NOFILE"},
		"one has another process": {func(sock net.Conn) {
			_, _ = secret.Challenge(sock, listener.Protocol, []byte("another"), nil, nil, func() {})
		}, true, "refused"},
	} {
		t.Run(name, func(t *testing.T) {
			dialer, peer := listenOnLoopback(t), listenOnLoopback(t)
			addr := fmt.Appendf(nil, "%s\x00127.0.0.2", peer.Addr())
			dialer.(*network).worked[dialer.(*network).prefixes[0].Addr()] = true
			if c.second != nil {
				socket, err := net.Listen("tcp", "127.0.0.2:"+strings.Split(string(addr), "\x00")[2])
				require.NoError(t, err)
				defer socket.Close()
				go func() {
					if sock, err := socket.Accept(); err == nil {
						c.second(sock)
						_ = sock.Close()
					}
				}()
			}
			require.NoError(t, peer.Close())

			_, err := dialer.Dial(t.Context(), addr)
			require.ErrorContains(t, err, c.says)
			if c.gone {
				require.ErrorIs(t, err, transport.ErrGone)
			} else {
				require.NotErrorIs(t, err, transport.ErrGone)
			}
		})
	}
}
