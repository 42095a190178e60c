package rpc

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
)

// A Server is a [grpc.ServiceRegistrar] that serves the clients of [Dial] and of stock gRPC.
type Server struct {
	counters
	options
	grpc    *grpc.Server
	unary   grpc.UnaryServerInterceptor // all of them as one, or nil
	methods map[string]method           // by full name; fixed once the server serves

	watchStop sync.Once
	stopping  context.Context // ends when Stop or GracefulStop is called
	stop      context.CancelFunc

	mu       sync.Mutex                // guards the sessions and their connections
	sessions map[string]*serverSession // by id
}

// A method is a unary one that the short cut serves.
type method struct {
	service any // the program's implementation, as gRPC has it
	handler grpc.MethodHandler
}

// NewServer returns a server with no services.
func NewServer(opts ...Option) *Server {
	s := &Server{options: readOptions(opts), methods: map[string]method{}, sessions: map[string]*serverSession{}}
	s.stopping, s.stop = context.WithCancel(context.Background())
	config := []grpc.ServerOption{
		grpc.Creds(&handshaker{server: s}), grpc.MaxRecvMsgSize(s.maxMessage), grpc.UnknownServiceHandler(s.serveUnknown),
	}
	if s.maxCalls > 0 {
		// Of the streams that HTTP/2 admits, one may be a session.
		config = append(config, grpc.MaxConcurrentStreams(uint32(min(s.maxCalls, 1<<31))+1), grpc.StatsHandler(limiter{limit: s.maxCalls}))
		s.unaryServer = slices.Insert(s.unaryServer, 0, limitUnary)
		s.streamServer = slices.Insert(s.streamServer, 0, limitStream)
	}
	if s.stats != nil {
		config = append(config, grpc.StatsHandler(s.stats))
	}
	for _, intercept := range slices.Backward(s.unaryServer) {
		s.unary = chain(intercept, s.unary)
	}
	config = append(config, grpc.UnaryInterceptor(chain(s.countUnary, s.unary)))
	for _, intercept := range slices.Insert(s.streamServer, 0, s.countStream) {
		config = append(config, grpc.ChainStreamInterceptor(s.exceptUnknown(intercept)))
	}
	s.grpc = grpc.NewServer(config...)
	return s
}

// chain returns two interceptors as one. The inner one may be nil.
func chain(outer, inner grpc.UnaryServerInterceptor) grpc.UnaryServerInterceptor {
	if inner == nil {
		return outer
	}
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		return outer(ctx, request, info, func(ctx context.Context, request any) (any, error) { return inner(ctx, request, info, handler) })
	}
}

func (s *Server) countUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	s.http2.Add(1)
	return handler(ctx, request)
}

func (s *Server) countStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	s.http2.Add(1)
	return handler(service, stream)
}

// exceptUnknown keeps sessions from an interceptor, and the calls of methods that do not exist.
func (s *Server) exceptUnknown(intercept grpc.StreamServerInterceptor) grpc.StreamServerInterceptor {
	return func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if service == nil && s.unknown(info.FullMethod) != nil {
			return handler(service, stream)
		}
		return intercept(service, stream, info, handler)
	}
}

// serveUnknown gets the streams of the methods that nobody has registered. A session is one of those,
// so that the server's list of services is the program's alone.
func (s *Server) serveUnknown(_ any, stream grpc.ServerStream) error {
	name, _ := grpc.MethodFromServerStream(stream)
	if name == sessionMethod && !logsEveryCall() {
		return s.serveSession(stream)
	}
	return s.unknown(name)
}

// unknown returns gRPC's error for a method that is not registered, and nil for one that is.
func (s *Server) unknown(fullName string) error {
	at := strings.LastIndex(fullName, "/")
	service, name := fullName[1:at], fullName[at+1:]
	info, known := s.grpc.GetServiceInfo()[service]
	switch {
	case !known:
		return status.Errorf(codes.Unimplemented, "unknown service %v", service)
	case !slices.ContainsFunc(info.Methods, func(m grpc.MethodInfo) bool { return m.Name == name }):
		return status.Errorf(codes.Unimplemented, "unknown method %v for service %v", name, service)
	}
	return nil
}

// GRPC returns the server inside, for code that wants the concrete type. What is registered only there
// is served over HTTP/2. Its Serve, Stop and GracefulStop do the same as those of s.
func (s *Server) GRPC() *grpc.Server { return s.grpc }

// RegisterService is [grpc.Server.RegisterService], for generated code.
func (s *Server) RegisterService(desc *grpc.ServiceDesc, impl any) {
	s.grpc.RegisterService(desc, impl)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range desc.Methods {
		s.methods["/"+desc.ServiceName+"/"+m.MethodName] = method{impl, m.Handler}
	}
}

// GetServiceInfo describes the registered services, as gRPC's reflection service needs.
func (s *Server) GetServiceInfo() map[string]grpc.ServiceInfo { return s.grpc.GetServiceInfo() }

// Serve accepts connections until the listener fails or the server stops, and closes the listener. After
// Stop or GracefulStop it returns nil. If the server had stopped before, it returns [grpc.ErrServerStopped].
func (s *Server) Serve(l net.Listener) error { return s.grpc.Serve(l) }

// Stop closes the listeners and connections, and cancels the handlers' contexts. It does not wait for
// the handlers to return.
func (s *Server) Stop() { s.grpc.Stop() }

// GracefulStop closes the listeners, refuses new calls, and returns when all handlers have.
func (s *Server) GracefulStop() { s.grpc.GracefulStop() }

// A limiter gives each HTTP/2 connection its turns, which its session's calls share. It is a stats
// handler only because those may add to a connection's context.
type limiter struct {
	statsHandlers // none
	limit         int
}

type turnsKey struct{}

func (l limiter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context {
	return context.WithValue(ctx, turnsKey{}, make(turns, l.limit))
}

func limitUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	t := ctx.Value(turnsKey{}).(turns)
	if err := t.take(ctx); err != nil {
		return nil, err
	}
	defer t.release()
	return handler(ctx, request)
}

func limitStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	_, err := limitUnary(stream.Context(), nil, nil, func(context.Context, any) (any, error) { return nil, handler(service, stream) })
	return err
}
