package tcp

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/framework/transport/netsock"
)

// A connection is two sockets, one for each direction. That is for two reasons:
//
//   - When a process exits with unread input on a socket, the kernel resets it and drops
//     what it had yet to send. A socket that only sends never has unread input.
//   - Keep-alives run only on a socket that has nothing to send. So the receiving one can
//     always tell a cut link, and the sending one may wait for a stopped peer for ever.
//
// The dialer makes both, and then writes the same token on each.

// A label is a token, and then 0 on the socket by which the dialer sends or 1 on the other.
type label [17]byte

// A socket is half a connection, as the framework's listener hands it over.
type socket struct {
	transport.Conn // nil; only Close is called
	*net.TCPConn
}

func (s socket) Close() error { return s.TCPConn.Close() }

// An endpoint pairs the sockets of the framework's listener.
type endpoint struct {
	transport.Transport
	paired  chan transport.Conn
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	waiting map[label]*net.TCPConn // accepted sockets that lack their partners
}

func listen(env transport.Env, network netsock.Network) (transport.Transport, error) {
	sockets, err := netsock.ListenNetwork(env, "tcp", network, func(sock *net.TCPConn, _ bool) (transport.Conn, error) {
		return socket{TCPConn: sock}, nil
	})
	if err != nil {
		return nil, err
	}
	e := &endpoint{Transport: sockets, paired: make(chan transport.Conn), waiting: map[label]*net.TCPConn{}}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.workers.Go(func() {
		for {
			half, err := sockets.Accept(e.ctx)
			if err != nil {
				return
			}
			e.workers.Go(func() { e.pair(half.(socket).TCPConn) })
		}
	})
	return e, nil
}

func (e *endpoint) Dial(ctx context.Context, addr []byte) (transport.Conn, error) {
	first, err := e.Transport.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	second, err := e.Transport.Dial(ctx, addr)
	if err != nil {
		return nil, errors.Join(err, first.Close())
	}
	var l label
	_, _ = rand.Read(l[:len(l)-1])
	out, in := first.(socket).TCPConn, second.(socket).TCPConn
	_, _ = out.Write(l[:]) // if the peer has gone, Poll says so
	l[len(l)-1] = 1
	_, _ = in.Write(l[:])
	return newConn(in, out)
}

// pair reads a socket's label, and makes a connection of it if its partner has come.
func (e *endpoint) pair(sock *net.TCPConn) {
	stop := context.AfterFunc(e.ctx, func() { _ = sock.Close() })
	var l label
	_, err := io.ReadFull(sock, l[:])
	inTime := stop()
	if !inTime || err != nil {
		_ = sock.Close()
		return
	}
	other := l
	other[len(l)-1] ^= 1
	e.mu.Lock()
	partner := e.waiting[other]
	delete(e.waiting, other)
	if partner == nil {
		e.waiting[l] = sock
	}
	e.mu.Unlock()
	if partner == nil {
		return
	}
	in, out := sock, partner
	if l[len(l)-1] != 0 {
		in, out = partner, sock
	}
	c, err := newConn(in, out)
	if err != nil {
		return
	}
	select {
	case e.paired <- c:
	case <-e.ctx.Done():
		_ = c.Close()
	}
}

func (e *endpoint) Accept(ctx context.Context) (transport.Conn, error) {
	select {
	case c := <-e.paired:
		return c, nil
	case <-e.ctx.Done():
		return nil, transport.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (e *endpoint) Close() error {
	e.cancel()
	err := e.Transport.Close()
	e.workers.Wait()
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, sock := range e.waiting {
		_ = sock.Close()
	}
	clear(e.waiting)
	return err
}
