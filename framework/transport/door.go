package transport

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/interrupt"
)

const (
	// handshakeTimeout bounds what a silent stranger costs. A peer that was
	// merely stopped for longer finds the socket closed, and dials again.
	handshakeTimeout = 20 * time.Second
	// maxUnproven bounds the sockets that have not shown the secret yet. The
	// oldest makes way for a new one.
	maxUnproven = 512
	// A low RLIMIT_NOFILE lowers that bound to one part in unprovenShare, so that
	// strangers at every door together still leave the job descriptors.
	unprovenShare = 4
	minUnproven   = 16
	// acceptPause separates attempts to accept while they fail.
	acceptPause = 50 * time.Millisecond
	// dialAttempts bounds the redials after a listener hung up in a handshake.
	dialAttempts = 8
)

// A door is the part of a transport that is the same over any kind of socket:
// it admits holders of the secret, concurrently and at bounded cost.
type door[S net.Conn] struct {
	name     string
	secret   []byte
	addr     []byte
	listener net.Listener
	admit    func(S) error // an extra check of either end, before the proof
	setup    func(sock S, dialer bool) (Conn, error)

	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	accepted chan Conn
	workers  sync.WaitGroup

	places   int // the most in unproven
	mu       sync.Mutex
	unproven list.List // of net.Conn, oldest first
}

// open starts serving the listener, or closes it.
func (d *door[S]) open() error {
	spare, err := newSpare(d.listener.(syscall.Conn))
	if err != nil {
		_ = d.listener.Close()
		return fmt.Errorf("%s: %w", d.name, err)
	}
	d.places = maxUnproven
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil {
		d.places = int(min(maxUnproven, max(minUnproven, limit.Cur/unprovenShare)))
	}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	d.accepted = make(chan Conn)
	d.workers.Go(func() { d.serve(spare) })
	return nil
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func (d *door[S]) serve(spare *spare) {
	defer spare.close()
	dialerWaits := false
	for d.ctx.Err() == nil {
		spare.regain()
		sock, err := d.listener.Accept()
		switch {
		case err == nil:
			place := d.enqueue(sock)
			d.workers.Go(func() { d.greet(sock.(S), place) })
		case outOfDescriptors(err) && !dialerWaits:
			// Accept fails so even with nobody there. A spare that was given up
			// then would soon be somebody else's.
			dialerWaits = spare.awaitDialer(acceptPause)
			continue
		case outOfDescriptors(err) && spare.refuse():
		default:
			select {
			case <-d.ctx.Done():
			case <-time.After(acceptPause):
			}
		}
		dialerWaits = false
	}
}

func (d *door[S]) enqueue(sock net.Conn) *list.Element {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.unproven.Len() >= d.places {
		_ = d.unproven.Remove(d.unproven.Front()).(net.Conn).Close()
	}
	return d.unproven.PushBack(sock)
}

func (d *door[S]) greet(sock S, place *list.Element) {
	ctx, cancel := context.WithTimeout(d.ctx, handshakeTimeout)
	defer cancel()
	conn, err := d.handshake(ctx, sock, false, func() error {
		defer func() {
			d.mu.Lock()
			d.unproven.Remove(place)
			d.mu.Unlock()
		}()
		if err := d.admit(sock); err != nil {
			return err
		}
		return proveAsListener(sock, d.secret, d.addr)
	})
	if err != nil {
		return
	}
	select {
	case d.accepted <- conn:
	case <-d.ctx.Done():
		_ = conn.Close()
	}
}

// handshake proves the secret and sets the connection up, closing the socket if
// that fails or ctx ends first.
func (d *door[S]) handshake(ctx context.Context, sock S, dialer bool, prove func() error) (Conn, error) {
	stop := interrupt.ByClosing(ctx, sock)
	var conn Conn
	err := prove()
	if err == nil {
		conn, err = d.setup(sock, dialer)
	}
	if !stop() {
		if err == nil {
			_ = conn.Close()
		}
		return nil, ctx.Err()
	}
	if err != nil {
		_ = sock.Close()
		return nil, err
	}
	return conn, nil
}

// dial runs a handshake on a socket from connect. A hang-up in the middle may
// be a death or a time-out at the other end; connecting again tells which.
func (d *door[S]) dial(ctx context.Context, addr []byte, connect func() (S, error)) (Conn, error) {
	if d.ctx.Err() != nil {
		return nil, ErrClosed
	}
	for attempt := 1; ; attempt++ {
		sock, err := connect()
		switch {
		case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENOENT):
			return nil, fmt.Errorf("%s: %w: %w", d.name, ErrGone, err)
		case outOfDescriptors(err):
			return nil, fmt.Errorf("%s: %w (raise RLIMIT_NOFILE, ulimit -n)", d.name, err)
		case err == nil:
			var conn Conn
			conn, err = d.handshake(ctx, sock, true, func() error {
				if err := d.admit(sock); err != nil {
					return err
				}
				return proveAsDialer(sock, d.secret, addr)
			})
			if err == nil {
				return conn, nil
			}
		}
		if !hungUp(err) || attempt == dialAttempts {
			return nil, fmt.Errorf("%s: %w", d.name, err)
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

func (d *door[S]) Addr() []byte { return d.addr }

func (d *door[S]) Accept(ctx context.Context) (Conn, error) {
	select {
	case conn := <-d.accepted:
		return conn, nil
	case <-d.ctx.Done():
		return nil, ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (d *door[S]) Close() error {
	d.cancel()
	err := d.listener.Close()
	d.workers.Wait()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}
