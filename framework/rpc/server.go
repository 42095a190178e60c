package rpc

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net"
	"reflect"
	"slices"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/gomca/gomca/framework/rpc/internal/frame"
)

// A Server is a [grpc.ServiceRegistrar] that serves the clients of [Dial].
type Server struct {
	options
	unary grpc.UnaryServerInterceptor // nil if there is none

	// Fixed once Serve is called.
	methods  map[string]*method // by full name
	services map[string]grpc.ServiceInfo

	ctx     context.Context // ends at Stop
	cancel  context.CancelFunc
	workers sync.WaitGroup // one for each connection

	mu        sync.Mutex // guards what follows, and the sessions' connections
	serving   bool
	stopping  bool
	listeners map[net.Listener]bool
	conns     map[*acceptedConn]bool // all that are not yet closed; true until one says what it is for
	sessions  map[sessionID]*serverSession
}

type method struct {
	service any // the user's implementation, as gRPC has it
	unary   grpc.MethodHandler
	stream  grpc.StreamHandler
	info    grpc.StreamServerInfo
}

// An acceptedConn is closed once, and every caller of close waits until that is done. A close may
// be slow, so none runs under the server's lock.
type acceptedConn struct {
	net.Conn
	close func()
}

type serverSession struct {
	control     net.Conn
	ctx         context.Context // ends with that
	cancel      context.CancelFunc
	connections map[uint64]*serverConnection
	last        uint64
	turns       chan struct{} // holds an element for each running handler
}

// NewServer returns a server with no services.
func NewServer(opts ...Option) *Server {
	s := &Server{
		options: readOptions(opts), methods: map[string]*method{}, services: map[string]grpc.ServiceInfo{},
		listeners: map[net.Listener]bool{}, conns: map[*acceptedConn]bool{}, sessions: map[sessionID]*serverSession{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	for _, intercept := range slices.Backward(s.unaryServer) {
		inner := s.unary
		if s.unary = intercept; inner != nil {
			s.unary = func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
				return intercept(ctx, request, info, func(ctx context.Context, request any) (any, error) { return inner(ctx, request, info, handler) })
			}
		}
	}
	return s
}

// RegisterService is for generated code. It panics after Serve, for a service that is registered
// already, and for an implementation of the wrong type.
func (s *Server) RegisterService(desc *grpc.ServiceDesc, impl any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, taken := s.services[desc.ServiceName]; taken || s.serving {
		panic(fmt.Sprintf("rpc: service %s is registered twice, or after Serve", desc.ServiceName))
	}
	if impl != nil && !reflect.TypeOf(impl).Implements(reflect.TypeOf(desc.HandlerType).Elem()) {
		panic(fmt.Sprintf("rpc: %T does not implement service %s", impl, desc.ServiceName))
	}
	info := grpc.ServiceInfo{Metadata: desc.Metadata}
	add := func(name string, m *method) {
		m.service, m.info.FullMethod = impl, "/"+desc.ServiceName+"/"+name
		s.methods[m.info.FullMethod] = m
		info.Methods = append(info.Methods, grpc.MethodInfo{Name: name, IsClientStream: m.info.IsClientStream, IsServerStream: m.info.IsServerStream})
	}
	for _, d := range desc.Methods {
		add(d.MethodName, &method{unary: d.Handler})
	}
	for _, d := range desc.Streams {
		m := &method{stream: d.Handler, info: grpc.StreamServerInfo{IsClientStream: d.ClientStreams, IsServerStream: d.ServerStreams}}
		for _, intercept := range slices.Backward(s.streamServer) {
			next := m.stream
			m.stream = func(service any, stream grpc.ServerStream) error { return intercept(service, stream, &m.info, next) }
		}
		add(d.StreamName, m)
	}
	s.services[desc.ServiceName] = info
}

// GetServiceInfo describes the registered services, as gRPC's reflection service needs.
func (s *Server) GetServiceInfo() map[string]grpc.ServiceInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.services)
}

// Serve accepts connections until the listener fails or the server stops, and closes the listener. After
// Stop or GracefulStop it returns nil, once the calls have ended or been cancelled. If the server had
// stopped before, it returns [grpc.ErrServerStopped].
func (s *Server) Serve(l net.Listener) error {
	defer l.Close()
	s.mu.Lock()
	stopped := s.stopping
	s.serving, s.listeners[l] = true, true
	s.mu.Unlock()
	if stopped {
		return grpc.ErrServerStopped
	}
	for {
		conn, err := l.Accept()
		s.mu.Lock()
		if stopped = s.stopping; err == nil && !stopped {
			accepted := &acceptedConn{conn, sync.OnceFunc(func() { _ = conn.Close() })}
			s.conns[accepted] = true
			s.workers.Go(func() { s.greet(accepted) })
		}
		s.mu.Unlock()
		switch {
		case stopped:
			if err == nil {
				_ = conn.Close()
			}
			<-s.ctx.Done()
			return nil
		case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
			time.Sleep(10 * time.Millisecond)
		case err != nil:
			return err
		}
	}
}

// greet serves a new connection, as whatever it says that it is.
func (s *Server) greet(conn *acceptedConn) {
	defer s.remove(conn)
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	kind, hello, err := readNotice(conn)
	s.mu.Lock()
	s.conns[conn] = false
	s.mu.Unlock()
	switch {
	case err == nil && kind == kindOpen:
		s.serveSession(conn)
	case err == nil && kind == kindJoin:
		s.join(conn, hello.Session)
	default:
		_ = writeNotice(conn, kindGoAway, notice{}) // from which another version learns ours
	}
}

func (s *Server) remove(conn *acceptedConn) {
	conn.close()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, conn)
}

func welcome(conn net.Conn, n notice) bool {
	return writeNotice(conn, kindWelcome, n) == nil && conn.SetDeadline(time.Time{}) == nil
}

func (s *Server) serveSession(control *acceptedConn) {
	var id sessionID
	rand.Read(id[:])
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	context.AfterFunc(ctx, control.close)
	session := &serverSession{
		control: control, ctx: ctx, cancel: cancel,
		connections: map[uint64]*serverConnection{}, turns: make(chan struct{}, s.maxCalls),
	}
	s.mu.Lock()
	stopping := s.stopping
	s.sessions[id] = session
	s.mu.Unlock()
	for open := !stopping && welcome(control, notice{id, uint64(s.maxCalls)}); open; {
		kind, n, err := readNotice(control)
		s.mu.Lock()
		if open = err == nil && kind == kindCancel; open && session.connections[n.Number] != nil {
			session.connections[n.Number].cancel()
		}
		s.mu.Unlock()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sessions, id)
}

func (s *Server) join(accepted *acceptedConn, id sessionID) {
	conn := accepted.Conn
	c := &serverConnection{Conn: conn, server: s, in: frame.NewReader(conn), out: frame.NewWriter(conn)}
	s.mu.Lock()
	session := s.sessions[id]
	if session == nil || s.stopping {
		s.mu.Unlock()
		return
	}
	session.last++
	number := session.last
	c.ctx, c.cancel = context.WithCancel(peer.NewContext(session.ctx, peerOf(conn)))
	c.turns, session.connections[number] = session.turns, c
	s.mu.Unlock()

	context.AfterFunc(c.ctx, accepted.close)
	if welcome(conn, notice{Number: number}) {
		c.serve()
	}
	c.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(session.connections, number); s.stopping && len(session.connections) == 0 {
		session.cancel()
	}
}

// drain stops new calls from starting.
func (s *Server) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping {
		return
	}
	s.stopping = true
	for l := range s.listeners {
		_ = l.Close()
	}
	for conn, greeting := range s.conns {
		if greeting {
			s.workers.Go(conn.close)
		}
	}
	for _, session := range s.sessions {
		if len(session.connections) == 0 {
			session.cancel()
			continue
		}
		s.workers.Go(func() { _ = writeNotice(session.control, kindGoAway, notice{}) })
		for _, c := range session.connections {
			c.drain()
		}
	}
}

// Stop closes the listeners and connections, and cancels the handlers' contexts. It does not wait for
// the handlers to return.
func (s *Server) Stop() {
	s.drain()
	s.cancel()
	s.mu.Lock()
	conns := slices.Collect(maps.Keys(s.conns))
	s.mu.Unlock()
	// Cancelling closes them on other goroutines. Without this wait a client could write a call after
	// Stop had returned, and could not know that it never ran.
	for _, conn := range conns {
		conn.close()
	}
}

// GracefulStop closes the listeners, refuses new calls, and returns when all handlers have.
func (s *Server) GracefulStop() {
	s.drain()
	s.workers.Wait()
	s.cancel()
}
