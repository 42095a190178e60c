package interop

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/gomca/gomca/framework/netconn"
)

type dialFunc func(ctx context.Context, address string) (net.Conn, error)

func plainDial(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", address)
}

// Between two netconn ends that do not insist on shared memory, the longer cases run into the switch.
func TestConn(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *link) {
		set := l.params()
		listen := func() (net.Listener, error) { return netconn.Listen(l.socket, netconn.WithParams(set)) }
		later := func(ctx context.Context, address string) (net.Conn, error) {
			return netconn.Dial(ctx, address, netconn.WithParams(set))
		}
		t.Run("at once", func(t *testing.T) { l.testConn(t, listen, l.dial) })
		if l.transport == "vader" {
			t.Run("when busy", func(t *testing.T) { l.testConn(t, listen, later) })
			t.Run("plain client", func(t *testing.T) { l.testConn(t, listen, plainDial) })
			t.Run("plain server", func(t *testing.T) {
				l.testConn(t, func() (net.Listener, error) { return net.Listen("unix", l.socket) }, later)
			})
		}
	})
}

// testConn runs the suite twice, since that treats its two ends differently.
func (l *link) testConn(t *testing.T, listen func() (net.Listener, error), dial dialFunc) {
	listener, err := listen()
	require.NoError(t, err)
	defer listener.Close()
	for first, name := range []string{"dialed", "accepted"} {
		t.Run(name, func(t *testing.T) {
			nettest.TestConn(t, func() (_, _ net.Conn, stop func(), err error) {
				var ends [2]net.Conn
				if ends[0], err = dial(l.ctx, l.socket); err != nil {
					return nil, nil, nil, err
				}
				if ends[1], err = listener.Accept(); err != nil {
					return nil, nil, nil, errors.Join(err, ends[0].Close())
				}
				return ends[first], ends[1-first], func() { _, _ = ends[0].Close(), ends[1].Close() }, nil
			})
		})
	}
}
