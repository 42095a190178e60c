package netconn_test

import (
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/netconn"
)

// The first Close cannot finish while Control has the descriptor. The second then either waits for it or
// returns, and in both cases nothing may be written afterwards.
func TestNoWriteSucceedsAfterASecondClose(t *testing.T) {
	t.Parallel()
	client, server := pair(t, "vader")
	converse(t, client, server)
	raw, err := client.SyscallConn()
	require.NoError(t, err)

	var first, second <-chan error
	require.NoError(t, raw.Control(func(uintptr) {
		first = settled(t, client.Close, "semacquire")
		second = settled(t, func() error {
			if err := client.Close(); !errors.Is(err, net.ErrClosed) {
				return errors.New("the second Close was not told that it is the second")
			}
			return send(client, 1)
		}, "sync.Mutex.Lock")
	}))
	require.NoError(t, <-first)
	require.ErrorIs(t, <-second, net.ErrClosed)
	atEOF(t, server)
}

func TestTheAddressIsFreeAfterASecondClose(t *testing.T) {
	t.Parallel()
	path, resume := newPath(t), make(chan struct{})
	l := listen(t, path)
	netconn.PauseClose(l.(*netconn.Listener), func() { <-resume })
	first := blocked(t, l.Close)
	second := settled(t, func() error {
		_ = l.Close()
		next, err := netconn.Listen(path, using(""))
		if err != nil {
			return err
		}
		return next.Close()
	}, "sync.Mutex.Lock")
	close(resume)
	require.NoError(t, <-first)
	require.NoError(t, <-second)
}
