package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/peer"

	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/internal/interrupt"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/rpc/internal/frame"
)

// A clientSession is a control connection and a pool of connections for calls, all to one server.
type clientSession struct {
	client  *ClientConn
	id      sessionID
	control net.Conn
	turns   chan struct{} // holds an element for each call in flight

	retired atomic.Bool   // it takes no more calls; set under mu
	gone    chan struct{} // closed then

	mu        sync.Mutex
	all       map[*clientConnection]bool
	idle      []*clientConnection // the latest used last
	trimmer   *time.Timer         // nil while none is idle
	cancelled []uint64            // the connections of which the server is yet to be told
}

// A clientConnection carries one call at a time.
type clientConnection struct {
	net.Conn
	in      frame.Reader
	out     *frame.Writer
	session *clientSession
	number  uint64
	peer    *peer.Peer
	used    time.Duration // when it fell idle
}

var errRetired = errors.New("the server is stopping or has gone")

// greet dials, and makes the first exchange.
func (c *ClientConn) greet(ctx context.Context, kind handshake.Kind, id sessionID) (net.Conn, notice, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	conn, err := c.dial(ctx, c.address)
	if err != nil {
		return nil, notice{}, err
	}
	var welcome notice
	stop := interrupt.ByClosing(ctx, conn)
	if err = writeNotice(conn, kind, notice{Session: id}); err == nil {
		kind, welcome, err = readNotice(conn)
	}
	switch {
	case !stop():
		err = ctx.Err()
	case errors.Is(err, io.EOF), errors.Is(err, syscall.EPIPE), errors.Is(err, syscall.ECONNRESET):
		err = fmt.Errorf("%w, or does not use package rpc (%w)", errRetired, err)
	case err == nil && kind != kindWelcome:
		err = errRetired
	case err == nil:
		return conn, welcome, nil
	}
	_ = conn.Close()
	return nil, notice{}, fmt.Errorf("connect to %s: %w", c.address, err)
}

func (c *ClientConn) openSession(ctx context.Context) (*clientSession, error) {
	control, welcome, err := c.greet(ctx, kindOpen, sessionID{})
	if err != nil {
		return nil, err
	}
	return &clientSession{
		client: c, id: welcome.Session, control: control, turns: make(chan struct{}, max(1, min(uint64(c.maxCalls), welcome.Number))),
		gone: make(chan struct{}), all: map[*clientConnection]bool{},
	}, nil
}

// watch waits for the server's only news, which is that it takes no more calls.
func (s *clientSession) watch() {
	_, _, _ = readNotice(s.control)
	s.retire()
}

// take returns a connection, which must be given to release or abandon once.
func (s *clientSession) take(ctx context.Context) (conn *clientConnection, err error) {
	select {
	case s.turns <- struct{}{}:
	default:
		select {
		case s.turns <- struct{}{}:
		case <-s.gone:
			return nil, errRetired
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	s.mu.Lock()
	if last := len(s.idle) - 1; last >= 0 {
		conn, s.idle = s.idle[last], s.idle[:last]
	}
	s.mu.Unlock()
	if conn == nil {
		if conn, err = s.join(ctx); err != nil {
			<-s.turns
		}
	} else if progress.Now()-conn.used > trustedFor && conn.hungUp() {
		conn.abandon(false)
		conn, err = nil, errRetired
	}
	if errors.Is(err, errRetired) {
		s.retire()
	}
	return conn, err
}

// trustedFor is how long a connection may lie idle before it is checked. A request that is written to
// shared memory after the server's death cannot be told from one that the server has started.
const trustedFor = 100 * time.Microsecond

// hungUp reports whether an idle connection has anything to read, which can only be its end.
func (c *clientConnection) hungUp() (ended bool) {
	if socket, ok := c.Conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
				ended = n > 0
			})
		}
	}
	return ended
}

func (s *clientSession) join(ctx context.Context) (*clientConnection, error) {
	raw, welcome, err := s.client.greet(ctx, kindJoin, s.id)
	if err != nil {
		return nil, err
	}
	conn := &clientConnection{Conn: raw, in: frame.NewReader(raw), out: frame.NewWriter(raw), session: s, number: welcome.Number, peer: peerOf(raw)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retired.Load() {
		return nil, errors.Join(errRetired, raw.Close())
	}
	s.all[conn] = true
	return conn, nil
}

// release returns a connection whose call has ended cleanly to the pool.
func (c *clientConnection) release() {
	s := c.session
	c.used = progress.Now()
	s.mu.Lock()
	if s.retired.Load() {
		s.mu.Unlock()
		c.abandon(false)
		return
	}
	if s.idle = append(s.idle, c); s.trimmer == nil {
		s.trimmer = time.AfterFunc(idleLimit, s.trim)
	}
	s.mu.Unlock()
	<-s.turns
}

// abandon closes a connection. If the server may be running its call, cancel must be set.
func (c *clientConnection) abandon(cancel bool) {
	s := c.session
	_ = c.Close()
	s.mu.Lock()
	delete(s.all, c)
	if cancel {
		if s.cancelled = append(s.cancelled, c.number); len(s.cancelled) == 1 {
			go s.sendCancels() // a stopped server must not hold up the caller
		}
	}
	s.endIfUnusedLocked()
	s.mu.Unlock()
	<-s.turns
}

func (s *clientSession) sendCancels() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(s.cancelled) > 0; s.cancelled = s.cancelled[1:] {
		number := s.cancelled[0]
		s.mu.Unlock()
		_ = writeNotice(s.control, kindCancel, notice{Number: number}) // watch hears of a broken connection
		s.mu.Lock()
	}
}

// idleLimit is how long a connection stays in the pool unused, at least.
const idleLimit = 30 * time.Second

func (s *clientSession) trim() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeIdleLocked(progress.Now() - idleLimit)
	if s.trimmer = nil; len(s.idle) > 0 {
		s.trimmer = time.AfterFunc(idleLimit, s.trim)
	}
}

func (s *clientSession) closeIdleLocked(usedBefore time.Duration) {
	s.idle = slices.DeleteFunc(s.idle, func(c *clientConnection) bool {
		if c.used > usedBefore {
			return false
		}
		_ = c.Close()
		delete(s.all, c)
		return true
	})
}

// retire lets the calls in flight finish, and then ends the session.
func (s *clientSession) retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retired.Swap(true) {
		return
	}
	close(s.gone)
	if s.trimmer != nil {
		s.trimmer.Stop()
	}
	s.closeIdleLocked(progress.Now())
	s.endIfUnusedLocked()
}

func (s *clientSession) endIfUnusedLocked() {
	if s.retired.Load() && len(s.all) == 0 {
		_ = s.control.Close()
		s.client.mu.Lock()
		defer s.client.mu.Unlock()
		delete(s.client.sessions, s)
	}
}

// close ends the calls in flight too.
func (s *clientSession) close() {
	s.retire()
	s.mu.Lock()
	defer s.mu.Unlock()
	for conn := range s.all {
		_ = conn.Close()
	}
	_ = s.control.Close()
}
