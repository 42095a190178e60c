package netconn

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/unixsock"
)

// Dial connects to any server on a Unix socket, and returns a [*Conn]. The address is a socket
// path, with or without unix://. The context covers only the dial.
func Dial(ctx context.Context, address string, opts ...Option) (net.Conn, error) {
	path := unixsock.Parse(address)
	c, err := dial(ctx, path, readOptions(opts))
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: "netconn", Addr: &net.UnixAddr{Name: path, Net: "unix"}, Err: err}
	}
	return c, nil
}

// dial connects the socket, and learns from the server's name whether it offers upgrades. It upgrades
// before it returns only if either end requires shared memory. Otherwise noteTraffic decides.
func dial(ctx context.Context, path string, o options) (*Conn, error) {
	e, err := o.endpoint()
	if err != nil {
		return nil, err
	}
	d := &dialer{path: path, secret: rand.Text()}
	sock, err := unixsock.DialFrom(ctx, clientName(clientPrefix, d.secret), path)
	if err != nil {
		return nil, err
	}
	offer := offerOf(sock, path)
	c, err := newConn(e, sock, offer != plainServer, unnamed, &net.UnixAddr{Name: path, Net: "unix"})
	if err != nil {
		return nil, err
	}
	if offer != plainServer {
		d.path = unixsock.Absolute(path) // the program may change its folder before the upgrade
		c.dialer = d
	}
	if !o.required && offer != upgradeAtOnce {
		return c, nil
	}
	err = errPlainPeer
	if offer != plainServer {
		err = c.requestUpgrade(ctx, true)
	}
	if err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("shared memory is required: %w", err)
	}
	return c, nil
}

// A dialer is the client's part of a connection whose server offers upgrades. The connection's
// lock guards the counts.
type dialer struct {
	path, secret string

	traffic int           // in the present period
	since   time.Duration // when that began, or will
}

// An upgrade costs about as much as this traffic does on the socket. A call counts as one, and as
// one more for each busyBytes that it moves.
const (
	busyTraffic = 128
	busyBytes   = 16 << 10
	busyPeriod  = 250 * time.Millisecond
	// retryAfter is the pause after an upgrade that failed, perhaps for want of memory.
	retryAfter = 30 * time.Second
)

// noteTraffic counts a call on the socket, and starts an upgrade if the connection is busy.
func (c *Conn) noteTraffic(bytes int) {
	d, now := c.dialer, progress.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if now < d.since || c.stream != nil || c.upgrading {
		return
	}
	if now > d.since+busyPeriod {
		d.since, d.traffic = now, 0
	}
	d.traffic += 1 + bytes/busyBytes
	if d.traffic >= busyTraffic {
		d.since, d.traffic = now+retryAfter, 0
		go func() { _ = c.requestUpgrade(context.Background(), false) }() // the connection keeps the cause
	}
}

var errOtherServer = errors.New("another process listens at the server's address now")

// requestUpgrade is the client's side of an upgrade. With await set, it returns only when the
// server has confirmed it.
func (c *Conn) requestUpgrade(ctx context.Context, await bool) error {
	return c.upgrade(ctx, await, func(ctx context.Context) (*stream, error) {
		sock, err := unixsock.DialFrom(ctx, clientName(upgradePrefix, rand.Text()), c.dialer.path)
		if err != nil {
			return nil, err
		}
		return c.endpoint.handshake(ctx, sock, true, func() (string, error) {
			if peer, err := credentials(sock); err != nil || peer != c.peer {
				return "", errors.Join(errOtherServer, err)
			}
			return c.endpoint.propose(sock, c.dialer.secret)
		})
	})
}
