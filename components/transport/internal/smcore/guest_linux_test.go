package smcore

import (
	"net"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/shm"
)

func sockets(t *testing.T) (dialled, accepted *net.UnixConn) {
	addr := &net.UnixAddr{Name: filepath.Join(t.TempDir(), "s")}
	l, err := net.ListenUnix("unix", addr)
	require.NoError(t, err)
	defer l.Close()
	dialled, err = net.DialUnix("unix", nil, addr)
	require.NoError(t, err)
	accepted, err = l.AcceptUnix()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = dialled.Close(), accepted.Close() })
	return dialled, accepted
}

func TestBadGuestsAreRefused(t *testing.T) {
	segment, err := shm.NewSegment("test", sideSize)
	require.NoError(t, err)
	defer segment.Close()
	sock, _ := sockets(t)
	good, err := guestCapacity(sock)
	require.NoError(t, err)
	for capacity, want := range map[int]string{
		0: "proposed rings", good - lineSize: "proposed rings", good + 1: "proposed rings", maxBox: "proposed rings",
		good: "outside a segment",
	} {
		guest, host := sockets(t)
		require.NoError(t, shm.SendSegments(guest, hello{geometry: geometry{box: capacity}}.encode(), segment))
		_, err := guests{"test"}.setup(host, false)
		require.ErrorContains(t, err, want)
		_, _, err = receiveHello(guest, 0)
		require.ErrorContains(t, err, want, "the guest learns the cause")
	}
}
