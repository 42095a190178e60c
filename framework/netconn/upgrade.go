package netconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/internal/interrupt"
	"github.com/gomca/gomca/framework/transport"
)

// An upgrade runs on a second connection, which the transport then keeps. So whatever goes wrong,
// the first one is still fit to carry the bytes:
//
//	client                                listener
//	request "SECRET vader,sm"       ->
//	                                <-    choice "vader", or refusal and its cause
//	           (the transport's own handshake)
var protocol = handshake.Protocol{Name: "netconn", Magic: "GMCN", Version: 4}

const (
	kindRequest handshake.Kind = iota + 1
	kindChoice
	kindRefusal

	maxText = 512
	// handshakeTimeout bounds an upgrade.
	handshakeTimeout = 10 * time.Second
)

func (e *endpoint) names() (names []string) {
	for _, c := range e.components {
		names = append(names, c.Name)
	}
	return names
}

// propose sends the request, and returns the listener's choice.
func (e *endpoint) propose(sock *net.UnixConn, secret string) (string, error) {
	if err := protocol.Write(sock, kindRequest, []byte(secret+" "+strings.Join(e.names(), ","))); err != nil {
		return "", err
	}
	kind, text, err := protocol.Read(sock, maxText)
	switch {
	case err != nil:
		return "", err
	case kind != kindChoice:
		return "", errors.Join(fmt.Errorf("the server says: %q", text), e.unavailable)
	case !slices.Contains(e.names(), string(text)):
		return "", fmt.Errorf("the server chose %q, which we did not offer", text)
	}
	return string(text), nil
}

func readRequest(sock *net.UnixConn) (secret string, transports []string, err error) {
	kind, text, err := protocol.Read(sock, maxText)
	secret, list, ok := strings.Cut(string(text), " ")
	if err == nil && (kind != kindRequest || !ok) {
		err = errors.New("the client's request is malformed")
	}
	return secret, strings.Split(list, ","), err
}

// choose answers a request with the client's best transport that we have too.
func (e *endpoint) choose(theirs []string) (string, error) {
	ours := e.names()
	i := slices.IndexFunc(theirs, func(name string) bool { return slices.Contains(ours, name) })
	if i < 0 {
		return "", errors.Join(fmt.Errorf("no shared-memory transport in common: the server has [%s] and the client has [%.100s]; gomca info says which can run",
			strings.Join(ours, ","), strings.Join(theirs, ",")), e.unavailable)
	}
	return theirs[i], nil
}

func refuse(sock *net.UnixConn, cause error) {
	text := cause.Error()
	_ = protocol.Write(sock, kindRefusal, []byte(text[:min(len(text), maxText)])) // it is only a courtesy
}

// handshake turns the socket of an upgrade into a stream, at either end. Agree settles with the
// peer which transport to use, and returns its name.
//
// The stream is charged against the memory limit twice: the least that any costs before a segment
// is made, and the rest once its size is known. On failure, or if ctx ends first, handshake closes
// the socket and whatever was made of it, and releases the charge.
func (e *endpoint) handshake(ctx context.Context, sock *net.UnixConn, dialer bool, agree func() (string, error)) (*stream, error) {
	var cost charge
	stop := interrupt.ByClosing(ctx, sock)
	name, conn, err := e.negotiate(sock, dialer, agree, &cost)
	inTime := stop()
	if !inTime {
		err = context.Cause(ctx)
	}
	if err == nil {
		err = cost.raise(e.set, mappedBytes(conn))
	}
	if err == nil {
		return newStream(name, conn, e.set, cost), nil
	}
	if conn != nil {
		_ = conn.Close()
	}
	_ = sock.Close()
	cost.release()
	return nil, err
}

// negotiate agrees on a transport and runs that transport's own handshake. The listener's end sends
// its choice only once the transport has opened, and otherwise tells the client why not.
func (e *endpoint) negotiate(sock *net.UnixConn, dialer bool, agree func() (string, error), cost *charge) (name string, conn transport.Conn, err error) {
	var t transport.Transport
	err = cost.raise(e.set, minCharge)
	if err == nil {
		name, err = agree()
	}
	if err == nil {
		t, err = e.open(e.components[slices.Index(e.names(), name)])
	}
	if err != nil {
		if !dialer {
			refuse(sock, err)
		}
		return "", nil, err
	}
	defer t.Close()
	if !dialer {
		if err := protocol.Write(sock, kindChoice, []byte(name)); err != nil {
			return "", nil, err
		}
	}
	conn, err = t.(transport.Upgrader).Upgrade(sock, dialer)
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w", name, err)
	}
	return name, conn, nil
}

func (e *endpoint) open(c transport.Component) (transport.Transport, error) {
	t, err := c.New(transport.Env{Params: e.set, Guests: true})
	if _, ok := t.(transport.Upgrader); err == nil && !ok {
		err = errors.Join(fmt.Errorf("transport %s declares %q but is no Upgrader", c.Name, transport.Upgrade), t.Close())
	}
	return t, err
}
