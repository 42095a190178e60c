package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/internal/accept"
	"github.com/gomca/gomca/framework/internal/interrupt"
	"github.com/gomca/gomca/framework/internal/rlimit"
	"github.com/gomca/gomca/framework/internal/secret"
)

var protocol = handshake.Protocol{Name: "gomca's transport protocol", Magic: "GMCT", Version: 2}

const (
	// handshakeTimeout bounds what a silent stranger costs. A peer that was
	// merely stopped for longer finds the socket closed, and dials again.
	handshakeTimeout = 20 * time.Second
	// maxUnproven bounds the sockets that have not shown the secret yet. A low
	// RLIMIT_NOFILE lowers it to one part in unprovenShare, so that strangers at all
	// the listeners together still leave the job descriptors.
	maxUnproven   = 512
	unprovenShare = 4
	minUnproven   = 16
	// maxBacklog leaves room for every rank to dial at once, twice.
	maxBacklog = 16 << 10
	// dialAttempts bounds the redials after a listener hung up in a handshake.
	dialAttempts = 8
)

// A listener is the part of a transport that is the same over any kind of socket:
// it connects holders of the secret.
type listener[S net.Conn] struct {
	name   string
	secret []byte
	addr   []byte
	admit  func(S) error // an extra check of either end, before the proof
	setup  func(sock S, dialer bool) (Conn, error)

	acceptor *accept.Acceptor[Conn]
	spare    *spare
}

// open starts serving a listening socket, or closes it.
func (l *listener[S]) open(socket net.Listener) error {
	var err error
	if l.spare, err = newSpare(socket.(syscall.Conn)); err != nil {
		_ = socket.Close()
		return fmt.Errorf("%s: %w", l.name, err)
	}
	limit := unix.Rlimit{Cur: maxUnproven * unprovenShare}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	l.acceptor = accept.Start(socket, accept.Config[Conn]{
		Handshake: l.answer, Discard: func(c Conn) { _ = c.Close() }, Failed: l.spare.refuse,
		Timeout: handshakeTimeout, Limit: int(min(maxUnproven, max(minUnproven, limit.Cur/unprovenShare))), Backlog: maxBacklog,
	})
	return nil
}

func (l *listener[S]) answer(sock net.Conn, trusted func()) (Conn, error) {
	l.spare.regain()
	if err := l.admit(sock.(S)); err != nil {
		return nil, err
	}
	if _, err := secret.Challenge(sock, protocol, l.secret, l.addr, nil, trusted); err != nil {
		return nil, err
	}
	return l.setup(sock.(S), false)
}

// call is the dialer's handshake. It closes the socket if that fails or ctx ends first.
func (l *listener[S]) call(ctx context.Context, sock S, addr []byte) (conn Conn, err error) {
	stop := interrupt.ByClosing(ctx, sock)
	if err = l.admit(sock); err == nil {
		err = secret.Respond(sock, protocol, func([]byte) ([]byte, error) { return l.secret, nil }, addr, nil)
	}
	if err == nil {
		conn, err = l.setup(sock, true)
	}
	if !stop() {
		if err == nil {
			_ = conn.Close()
		}
		return nil, ctx.Err()
	}
	if err != nil {
		_ = sock.Close()
	}
	return conn, err
}

// dial runs a handshake on a socket from connect. A hang-up in the middle may
// be a death or a time-out at the other end; connecting again tells which.
func (l *listener[S]) dial(ctx context.Context, addr []byte, connect func() (S, error)) (Conn, error) {
	select {
	case <-l.acceptor.Closed():
		return nil, ErrClosed
	default:
	}
	for attempt := 1; ; attempt++ {
		sock, err := connect()
		switch {
		case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENOENT):
			return nil, fmt.Errorf("%s: %w: %w", l.name, ErrGone, err)
		case err == nil:
			var conn Conn
			if conn, err = l.call(ctx, sock, addr); err == nil {
				return conn, nil
			}
		}
		if !hungUp(err) || attempt == dialAttempts {
			return nil, fmt.Errorf("%s: %w", l.name, rlimit.Explain(err))
		}
		// A dying process closes its sockets one by one, the listener perhaps last.
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(time.Duration(attempt*attempt) * time.Millisecond):
		}
	}
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ENOTCONN)
}

func (l *listener[S]) Addr() []byte { return l.addr }

func (l *listener[S]) Accept(ctx context.Context) (Conn, error) {
	select {
	case conn := <-l.acceptor.Results():
		return conn, nil
	case <-l.acceptor.Closed():
		return nil, ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *listener[S]) Close() error {
	defer l.spare.close()
	return l.acceptor.Close()
}
