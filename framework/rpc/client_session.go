package rpc

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/gomca/gomca/framework/internal/interrupt"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/rpc/internal/frame"
)

// A clientSession is the short cut that goes with one HTTP/2 connection.
type clientSession struct {
	client *ClientConn
	ctx    context.Context // ends with the stream
	ended  chan struct{}   // closed when it has dealt with its connections after that

	drained context.Context // ends when the stream has ended and no connection is left
	drain   context.CancelFunc

	// What the server has said, and who that is.
	id         string
	methods    map[string]bool
	maxMessage int
	peer       *peer.Peer

	sendMu sync.Mutex // held while a message is sent on the stream
	stream grpc.ClientStream

	mu        sync.Mutex
	all       map[*clientConnection]bool
	idle      []*clientConnection // the latest used last
	joining   bool                // another connection is being made
	joinAfter time.Duration       // when the next may be, after a failure
}

// A clientConnection carries one call at a time.
type clientConnection struct {
	net.Conn
	in     frame.Reader
	out    *frame.Writer
	number string
	used   time.Duration // when it fell idle
}

// idleLimit is how long a connection stays open unused, at least.
const idleLimit = 30 * time.Second

// runSession asks the server for a session for the HTTP/2 connection with a number, and sees it through.
// It calls tried once calls can take the short cut, or it is clear that they cannot.
func (c *ClientConn) runSession(number uint64, tried func()) {
	defer tried()
	if logsEveryCall() {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	timeout := time.AfterFunc(handshakeTimeout, cancel)
	s := c.openSession(ctx)
	timeout.Stop()
	if s == nil {
		return
	}
	defer close(s.ended)
	defer s.drain()
	adopted := c.adopt(s, number)
	if !adopted {
		return
	}
	go func() {
		s.join()
		tried()
		_ = s.stream.RecvMsg(new(wrapperspb.StringValue)) // the server sends only the end
		cancel()
	}()
	for ticks := time.Tick(idleLimit); ctx.Err() == nil; {
		select {
		case <-ticks:
			s.closeIdle(progress.Now() - idleLimit)
		case <-s.stream.Context().Done():
			cancel()
		}
	}
	s.closeIdle(progress.Now())
	s.awaitCalls()
}

// adopt makes s the client's session, unless there has been another HTTP/2 connection since the one
// with this number. The stream may then be on the later one, which is asked for a session of its own
// and has room for only one beside its calls.
func (c *ClientConn) adopt(s *clientSession, number uint64) bool {
	c.adopting.Lock()
	defer c.adopting.Unlock()
	if c.handshaker.dials.Load() != number {
		return false
	}
	c.session.Store(s)
	return true
}

// awaitCalls follows the end of the stream. The calls in flight end by themselves, with their replies or
// when the server hangs up. If the client is closed before that, it fails them.
func (s *clientSession) awaitCalls() {
	cc := s.client.grpc
	for state := cc.GetState(); state != connectivity.Shutdown; state = cc.GetState() {
		changed := cc.WaitForStateChange(s.drained, state)
		if !changed {
			return
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for conn := range s.all {
		_ = conn.Close()
	}
}

// openSession returns nil if the server has no short cut.
func (c *ClientConn) openSession(ctx context.Context) *clientSession {
	stream, err := c.grpc.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, sessionMethod)
	if err != nil {
		return nil
	}
	header, _ := stream.Header()
	if len(header[idKey]) != 1 || len(header[maxMessageKey]) != 1 {
		return nil
	}
	s := &clientSession{
		client: c, ctx: ctx, ended: make(chan struct{}), stream: stream, id: header[idKey][0],
		methods: map[string]bool{}, all: map[*clientConnection]bool{}, joining: true,
	}
	s.drained, s.drain = context.WithCancel(context.Background())
	s.maxMessage, _ = strconv.Atoi(header[maxMessageKey][0]) // with 0, only empty requests take the short cut
	s.peer, _ = peer.FromContext(stream.Context())
	for _, method := range header[methodKey] {
		s.methods[method] = true
	}
	return s
}

// joinPause follows a connection that could not be made, perhaps for want of descriptors.
const joinPause = time.Second

// join adds a connection.
func (s *clientSession) join() {
	conn, err := s.connect()
	s.mu.Lock()
	s.joining = false
	if err != nil {
		s.joinAfter = progress.Now() + joinPause
		s.mu.Unlock()
		return
	}
	s.all[conn] = true
	s.mu.Unlock()
	s.release(conn)
}

func (s *clientSession) connect() (*clientConnection, error) {
	ctx, cancel := context.WithTimeout(s.ctx, handshakeTimeout)
	defer cancel()
	conn, err := s.client.dial(ctx, s.client.address)
	if err != nil {
		return nil, err
	}
	stop := interrupt.ByClosing(ctx, conn)
	var number []byte
	err = protocol.Write(conn, kindJoin, []byte(s.id))
	if err == nil {
		_, number, err = protocol.Read(conn, maxGreeting)
	}
	if interrupted := !stop(); interrupted || err != nil {
		return nil, errors.Join(err, ctx.Err(), conn.Close())
	}
	return &clientConnection{Conn: conn, in: frame.NewReader(conn), out: frame.NewWriter(conn), number: string(number)}, nil
}

// trustedFor is how long a connection may lie idle before it is checked. A request that is written to
// shared memory after the server's death cannot be told from one that the server has started.
const trustedFor = 100 * time.Microsecond

// take returns an idle connection, which must be given to release or discard. If there is none it
// returns nil, and sees that there will be one more if there may be.
func (s *clientSession) take() *clientConnection {
	s.mu.Lock()
	last := len(s.idle) - 1
	if last < 0 {
		if len(s.all) < maxConnections && !s.joining && s.ctx.Err() == nil && progress.Now() >= s.joinAfter {
			s.joining = true
			go s.join()
		}
		s.mu.Unlock()
		return nil
	}
	conn := s.idle[last]
	s.idle = s.idle[:last]
	s.mu.Unlock()
	if progress.Now()-conn.used > trustedFor && conn.hungUp() {
		s.discard(conn)
		return nil
	}
	return conn
}

// hungUp reports whether an idle connection has anything to read, which can only be its end.
func (c *clientConnection) hungUp() (ended bool) {
	if socket, ok := c.Conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { ended = unixsock.Ready(int(fd), unix.POLLIN) })
		}
	}
	return ended
}

// release takes back a connection whose call has ended cleanly.
func (s *clientSession) release(conn *clientConnection) {
	conn.used = progress.Now()
	s.mu.Lock()
	s.idle = append(s.idle, conn)
	s.mu.Unlock()
	if s.ctx.Err() != nil {
		s.closeIdle(progress.Now())
	}
}

func (s *clientSession) discard(conn *clientConnection) {
	_ = conn.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.all, conn)
	s.checkDrainedLocked()
}

func (s *clientSession) checkDrainedLocked() {
	if len(s.all) == 0 && s.ctx.Err() != nil {
		s.drain()
	}
}

// cancel tells the server to cancel the call on a connection. It waits while the server is stopped.
func (s *clientSession) cancel(conn *clientConnection) {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	_ = s.stream.SendMsg(wrapperspb.String(conn.number)) // the end of the stream cancels all
}

func (s *clientSession) closeIdle(usedBefore time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(s.idle) > 0 && s.idle[0].used <= usedBefore; s.idle = s.idle[1:] {
		_ = s.idle[0].Close()
		delete(s.all, s.idle[0])
	}
	s.checkDrainedLocked()
}
