//go:build verbs && linux

package verbs

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/components/registrar/ibv"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/framework/transport/netsock"
	"github.com/gomca/gomca/params"
)

// dialSilentFabric dials a listener whose socket works and whose queue pair does not exist, with a
// device that would wait for hours. The listener calls ready, and then hangs up.
func dialSilentFabric(ctx context.Context, t *testing.T, ready func(*net.TCPConn)) error {
	if len(ibv.Devices()) == 0 {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "no RDMA device")
		t.Skip("no RDMA device")
	}
	set, err := params.Load(params.Isolated(), params.With("transport_verbs_ack_timeout", "31"))
	require.NoError(t, err)
	env := transport.Env{Params: set, Secret: []byte("a secret for the test"), Host: "here"}
	near, err := open(env)
	require.NoError(t, err)
	defer near.Close()
	far, err := netsock.ListenNetwork(env, "verbs", netsock.Network{}, func(sock *net.TCPConn, _ bool) (transport.Conn, error) {
		_, theirs, err := protocol.Read(sock, helloSize)
		if err != nil {
			return nil, err
		}
		h, err := parseHello(theirs)
		h.Frames = 0xfffff0
		err = errors.Join(err, protocol.Write(sock, 0, h.encode()))
		_, _ = sock.Write([]byte{signalReady})
		ready(sock)
		return nil, errors.Join(err, io.EOF)
	})
	require.NoError(t, err)
	defer far.Close()
	_, err = near.Dial(ctx, append(near.Addr()[:1], far.Addr()...))
	return err
}

func TestHangUpDuringTheProbeIsDialledAgain(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var dials atomic.Int32
	err := dialSilentFabric(ctx, t, func(*net.TCPConn) {
		if dials.Add(1) == 2 {
			cancel()
		}
	})
	require.ErrorIs(t, err, context.Canceled)
}

func TestSilentFabricFailsTheDial(t *testing.T) {
	err := dialSilentFabric(t.Context(), t, func(sock *net.TCPConn) { _, _ = io.Copy(io.Discard, sock) })
	require.ErrorContains(t, err, "the fabric does not reach the peer")
	require.NotErrorIs(t, err, transport.ErrGone)
}
