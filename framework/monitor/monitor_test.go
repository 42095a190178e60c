package monitor

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/unixsock"
)

// The launcher reads nothing until every Post has returned, as if it were stopped.
func TestPostNeitherWaitsNorLosesAMessage(t *testing.T) {
	address, accepted := filepath.Join(t.TempDir(), "m"), make(chan *Conn)
	stop, err := Serve(address, func(c *Conn) { accepted <- c })
	require.NoError(t, err)
	defer stop()
	sock, err := unixsock.Dial(t.Context(), address)
	require.NoError(t, err)
	rank, err := newConn(sock)
	require.NoError(t, err)
	defer rank.Close()
	launcher := <-accepted
	defer launcher.Close()

	const count = 2000 // a socket holds a few hundred
	for peer := range count {
		rank.Post(Message{Lost: &Lost{Peer: peer}})
	}
	seen := map[int]bool{}
	for len(seen) < count {
		m, ok := launcher.Receive()
		require.True(t, ok, "after %d messages", len(seen))
		seen[m.Lost.Peer] = true
	}
}
