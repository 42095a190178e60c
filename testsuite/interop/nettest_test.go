package interop

import (
	"errors"
	"net"
	"testing"

	"golang.org/x/net/nettest"

	"github.com/gomca/gomca/framework/netconn"
)

// The suite treats its two ends differently, so each takes both parts.
func TestConn(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *link) {
		t.Run("dialed", func(t *testing.T) { nettest.TestConn(t, l.pair) })
		t.Run("accepted", func(t *testing.T) {
			nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
				dialed, accepted, stop, err := l.pair()
				return accepted, dialed, stop, err
			})
		})
	})
}

// pair returns the two ends of a connection, which outlive their listener.
func (l *link) pair() (dialed, accepted net.Conn, stop func(), err error) {
	listener, err := netconn.Listen(l.socket)
	if err != nil {
		return nil, nil, nil, err
	}
	defer listener.Close()
	if dialed, err = l.dial(l.ctx, l.socket); err != nil {
		return nil, nil, nil, err
	}
	if accepted, err = listener.Accept(); err != nil {
		return nil, nil, nil, errors.Join(err, dialed.Close())
	}
	return dialed, accepted, func() { _, _ = dialed.Close(), accepted.Close() }, nil
}
