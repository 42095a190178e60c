package rpc

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/gomca/gomca/framework/rpc/internal/frame"
)

// A serverSession is one client's short cut. The server's lock guards its connections.
type serverSession struct {
	ctx      context.Context // the stream's, which ends when the client goes or the server is stopped
	standard metadata.MD     // what gRPC has put in the stream's metadata, as in every call's
	serving  sync.WaitGroup  // one for each connection

	connections map[string]*serverConnection // by number
	lastNumber  int
}

// serveSession returns when the session has ended and its handlers have returned. GracefulStop waits
// for that, as for any stream.
func (s *Server) serveSession(stream grpc.ServerStream) error {
	s.watchStop.Do(func() { go func() { _ = s.grpc.Serve(stopListener{s}) }() })
	id, session := rand.Text(), &serverSession{ctx: stream.Context(), connections: map[string]*serverConnection{}}
	session.standard, _ = metadata.FromIncomingContext(session.ctx)
	s.mu.Lock()
	methods := slices.Collect(maps.Keys(s.methods))
	s.sessions[id] = session
	s.mu.Unlock()
	// If this fails, the context has ended.
	_ = stream.SendHeader(metadata.MD{idKey: {id}, methodKey: methods, maxMessageKey: {strconv.Itoa(s.maxMessage)}})
	go s.readCancellations(session, stream)
	select {
	case <-session.ctx.Done():
	case <-s.stopping.Done():
	}
	s.mu.Lock()
	delete(s.sessions, id)
	s.mu.Unlock()
	session.serving.Wait()
	return nil
}

func (s *Server) readCancellations(session *serverSession, stream grpc.ServerStream) {
	for {
		var number wrapperspb.StringValue
		if stream.RecvMsg(&number) != nil {
			return
		}
		s.mu.Lock()
		c := session.connections[number.GetValue()]
		s.mu.Unlock()
		if c != nil {
			c.cancel()
		}
	}
}

// join reads a new connection's greeting from r, and starts to serve it.
func (s *Server) join(conn net.Conn, r io.Reader) error {
	_, id, err := protocol.Read(r, maxGreeting)
	if err != nil {
		_ = protocol.Write(conn, kindWelcome, nil) // from which another version learns ours
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	session := s.sessions[string(id)]
	if session == nil || s.stopping.Err() != nil || len(session.connections) >= 2*maxConnections { // some may be closing
		return errors.New("rpc: the short cut takes no such connection")
	}
	session.lastNumber++
	number := strconv.Itoa(session.lastNumber)
	c := &serverConnection{Conn: conn, in: frame.NewReader(conn), out: frame.NewWriter(conn), server: s, session: session}
	c.ctx, c.cancel = context.WithCancel(session.ctx)
	session.connections[number] = c
	session.serving.Go(func() {
		stop := context.AfterFunc(c.ctx, func() { _ = conn.Close() })
		if protocol.Write(conn, kindWelcome, []byte(number)) == nil && conn.SetDeadline(time.Time{}) == nil {
			c.serve()
		}
		stop()
		c.cancel()
		_ = conn.Close()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(session.connections, number)
	})
	return nil
}

// A stopListener accepts nothing. It is how we hear of Stop and GracefulStop, wherever they are
// called: the first thing that gRPC then does is to close its listeners.
type stopListener struct{ *Server }

func (l stopListener) Accept() (net.Conn, error) {
	<-l.stopping.Done()
	return nil, net.ErrClosed
}

// Close stops new calls from starting on the short cut.
func (l stopListener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stop()
	for _, session := range l.sessions {
		for _, c := range session.connections {
			c.drain()
		}
	}
	return nil
}

func (stopListener) Addr() net.Addr { return &net.UnixAddr{Net: "unix"} }

// A serverConnection runs one call at a time, on its own goroutine.
type serverConnection struct {
	net.Conn
	in      frame.Reader
	out     *frame.Writer
	server  *Server
	session *serverSession
	ctx     context.Context // ends with the session, or when the client cancels its call; that closes the connection
	cancel  context.CancelFunc
	state   atomic.Uint32
}

// The bits of a connection's state.
const (
	running = 1 << iota
	draining
)

// drain ends the connection after its present call, if it has one.
func (c *serverConnection) drain() {
	if before := c.state.Or(draining); before&running == 0 {
		_ = c.SetReadDeadline(time.Unix(1, 0))
	}
}

// serve runs calls until the connection ends. Once it is draining, it tells the client that it has not
// started whatever that may have sent.
func (c *serverConnection) serve() {
	for {
		if before := c.state.And(^uint32(running)); before&draining != 0 {
			break
		}
		call := &serverCall{conn: c}
		err := call.read()
		if before := c.state.Or(running); before&draining != 0 {
			break
		}
		if err != nil {
			return
		}
		if call.run(); call.broken {
			return
		}
	}
	c.out.Refusal()
	_ = c.SetWriteDeadline(time.Now().Add(time.Second))
	_ = c.out.Flush()
}
