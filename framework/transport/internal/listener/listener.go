// Package listener is the part of a transport that is the same over any kind of socket: it
// connects the holders of a secret, and keeps strangers from costing much.
package listener

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/internal/accept"
	"github.com/gomca/gomca/framework/internal/interrupt"
	"github.com/gomca/gomca/framework/internal/rlimit"
	"github.com/gomca/gomca/framework/internal/secret"
	"github.com/gomca/gomca/framework/internal/spare"
	"github.com/gomca/gomca/framework/internal/unixsock"
)

// Protocol frames the proof of the secret.
var Protocol = handshake.Protocol{Name: "gomca's transport protocol", Magic: "GMCT", Version: 2}

const (
	// HandshakeTimeout bounds what a silent stranger costs. A peer that was
	// merely stopped for longer finds the socket closed, and dials again.
	HandshakeTimeout = 20 * time.Second
	// MaxUnproven bounds the sockets that have not shown the secret yet. A low
	// RLIMIT_NOFILE lowers it to one part in unprovenShare, so that strangers at all
	// the listeners together still leave the job descriptors.
	MaxUnproven   = 512
	unprovenShare = 4
	minUnproven   = 16
	// maxBacklog leaves room for every rank to dial at once, twice.
	maxBacklog = 16 << 10
	// dialAttempts bounds the redials after a listener hung up in a handshake.
	dialAttempts = 8
)

// A Listener makes connections of type C from sockets of type S, both those that it accepts and
// those that it dials. Set its exported fields, and then call Open.
type Listener[S net.Conn, C io.Closer] struct {
	Name    string // begins its errors
	Secret  []byte
	Address []byte
	Admit   func(S) error // an extra check of either end, before the proof
	Setup   func(sock S, dialer bool) (C, error)
	// The errors of those names in package transport, which imports this one.
	ErrGone, ErrClosed error

	acceptor *accept.Acceptor[C]
	release  func() // of the spare descriptors, once
}

// Open starts serving a listening socket, or closes it.
func (l *Listener[S, C]) Open(socket net.Listener) error {
	raw, err := socket.(syscall.Conn).SyscallConn()
	if err == nil {
		err = spare.Retain()
	}
	if err != nil {
		_ = socket.Close()
		return fmt.Errorf("%s: %w", l.Name, err)
	}
	l.release = sync.OnceFunc(spare.Release)
	limit := unix.Rlimit{Cur: MaxUnproven * unprovenShare}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	l.acceptor = accept.Start(socket, accept.Config[C]{
		Handshake: l.answer, Discard: func(c C) { _ = c.Close() },
		Failed:  func(err error) bool { return refuseDialers(raw, err) },
		Timeout: HandshakeTimeout, Limit: int(min(MaxUnproven, max(minUnproven, limit.Cur/unprovenShare))), Backlog: maxBacklog,
	})
	return nil
}

func (l *Listener[S, C]) answer(sock net.Conn, trusted func()) (none C, _ error) {
	spare.Refill()
	if err := l.Admit(sock.(S)); err != nil {
		return none, err
	}
	if _, err := secret.Challenge(sock, Protocol, l.Secret, l.Address, nil, trusted); err != nil {
		return none, err
	}
	return l.Setup(sock.(S), false)
}

// call is the dialer's handshake. It closes the socket if that fails or ctx ends first.
func (l *Listener[S, C]) call(ctx context.Context, sock S, addr []byte) (conn C, err error) {
	stop := interrupt.ByClosing(ctx, sock)
	if err = l.Admit(sock); err == nil {
		err = secret.Respond(sock, Protocol, func([]byte) ([]byte, error) { return l.Secret, nil }, addr, nil)
	}
	if err == nil {
		conn, err = l.Setup(sock, true)
	}
	inTime := stop()
	if !inTime {
		if err == nil {
			_ = conn.Close()
		}
		var none C
		return none, ctx.Err()
	}
	if err != nil {
		_ = sock.Close()
	}
	return conn, err
}

// Connect runs a handshake on a socket from connect. A hang-up in the middle may
// be a death or a time-out at the other end; connecting again tells which.
func (l *Listener[S, C]) Connect(ctx context.Context, addr []byte, connect func() (S, error)) (none C, _ error) {
	select {
	case <-l.acceptor.Closed():
		return none, l.ErrClosed
	default:
	}
	for attempt := 1; ; attempt++ {
		sock, err := connect()
		switch {
		case unixsock.NoListener(err):
			return none, fmt.Errorf("%s: %w: %w", l.Name, l.ErrGone, err)
		case err == nil:
			var conn C
			if conn, err = l.call(ctx, sock, addr); err == nil {
				return conn, nil
			}
		}
		if !unixsock.HungUp(err) || attempt == dialAttempts {
			return none, fmt.Errorf("%s: %w", l.Name, rlimit.Explain(err))
		}
		// A dying process closes its sockets one by one, the listener perhaps last.
		select {
		case <-ctx.Done():
			return none, ctx.Err()
		case <-time.After(time.Duration(attempt*attempt) * time.Millisecond):
		}
	}
}

// Addr returns Address.
func (l *Listener[S, C]) Addr() []byte { return l.Address }

// Accept returns the next connection from a holder of the secret.
func (l *Listener[S, C]) Accept(ctx context.Context) (none C, _ error) {
	select {
	case conn := <-l.acceptor.Results():
		return conn, nil
	case <-l.acceptor.Closed():
		return none, l.ErrClosed
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// Close stops listening and ends calls to Accept.
func (l *Listener[S, C]) Close() error {
	defer l.release()
	return l.acceptor.Close()
}
