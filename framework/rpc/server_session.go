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
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/gomca/gomca/framework/rpc/internal/frame"
)

// A serverSession is one client's short cut. The server's lock guards its connections.
type serverSession struct {
	ctx     context.Context // the stream's, which ends when the client goes or the server is stopped
	serving sync.WaitGroup  // one for each connection, and for each call whose end is being reported

	connections map[string]*serverConnection // by number
	lastNumber  int
}

// serveSession returns when the session has ended and its handlers have returned. GracefulStop waits
// for that, as for any stream.
func (s *Server) serveSession(stream grpc.ServerStream) error {
	s.watchStop.Do(func() { go func() { _ = s.grpc.Serve(stopListener{s}) }() })
	ctx := grpc.NewContextWithServerTransportStream(stream.Context(), nil) // no call may find the session's
	id, session := rand.Text(), &serverSession{ctx: ctx, connections: map[string]*serverConnection{}}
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
		if err := stream.RecvMsg(&number); err != nil {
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
	if session == nil || len(session.connections) >= 2*maxConnections { // some may be closing
		return errors.New("rpc: the short cut takes no such connection")
	}
	session.lastNumber++
	number := strconv.Itoa(session.lastNumber)
	c := &serverConnection{Conn: conn, in: frame.NewReader(conn), out: frame.NewWriter(conn), server: s, session: session}
	c.ctx, c.cancel = context.WithCancel(session.ctx)
	session.connections[number] = c
	session.serving.Go(func() {
		stop := context.AfterFunc(c.ctx, func() { _ = conn.Close() })
		err := errors.Join(protocol.Write(conn, kindWelcome, []byte(number)), conn.SetDeadline(time.Time{}))
		if err == nil {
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
	l.stop()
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
	busy    sync.Mutex // held while a call runs or a refusal is sent
	broken  bool       // a call has ended without a status, so a refusal would have it repeated; guarded by busy
}

// serve runs calls until the connection ends or the server stops.
func (c *serverConnection) serve() {
	stop := context.AfterFunc(c.server.stopping, c.refuse)
	defer stop()
	for open := true; open; {
		open = c.serveCall()
	}
	if c.server.stopping.Err() != nil {
		c.refuse()
	}
}

// serveCall reports whether the connection can take another call.
func (c *serverConnection) serveCall() bool {
	call := &serverCall{conn: c}
	err := call.read()
	c.busy.Lock()
	defer c.busy.Unlock()
	if err != nil || c.server.stopping.Err() != nil {
		return false
	}
	call.run()
	c.broken = call.broken
	return !c.broken
}

// refuse waits for the present call, tells the client that no later one has started, and hangs up.
func (c *serverConnection) refuse() {
	c.busy.Lock()
	defer c.busy.Unlock()
	if !c.broken {
		c.out.Refusal()
		_ = c.SetWriteDeadline(time.Now().Add(time.Second))
		_ = c.out.Flush()
	}
	_ = c.Close()
}
