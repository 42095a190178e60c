package rpc_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/local"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/gzip"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/gomca/gomca/framework/netconn"
	"github.com/gomca/gomca/framework/rpc"
)

// Each case below makes one unary call on stock gRPC, on the short cut and on rpc's HTTP/2, and notes
// all that the two programs can see. Stock gRPC is the oracle.

// A trial is one case on one way.
type trial struct {
	ctx                        context.Context
	cancel                     context.CancelFunc
	conn                       *grpc.ClientConn
	server                     *grpc.Server
	client, handler            journal
	clientEvents, serverEvents journal
	handled                    sync.WaitGroup
}

// A journal is what one side has seen. It is also a stats handler.
type journal struct {
	mu    sync.Mutex
	lines []string
	ended chan struct{}
}

func (j *journal) note(values ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, fmt.Sprintf("%.300s", fmt.Sprintln(values...)))
}

func (j *journal) read() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.lines)
}

type connTag struct{}

func (j *journal) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context {
	return context.WithValue(ctx, connTag{}, "tagged")
}

func (j *journal) HandleConn(context.Context, stats.ConnStats) {}

func (j *journal) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	method, _ := grpc.Method(ctx)
	j.note("tag", info.FullMethodName, info.FailFast, method)
	return metadata.AppendToOutgoingContext(ctx, "traceparent", "1")
}

func (j *journal) HandleRPC(ctx context.Context, event stats.RPCStats) {
	if method, found := grpc.Method(ctx); found {
		j.note("in the context of", method)
	}
	switch e := event.(type) {
	case *stats.Begin:
		j.note("begin", e.Client, e.FailFast, e.IsClientStream, e.IsServerStream, e.BeginTime.IsZero())
	case *stats.OutHeader:
		j.note("out header", e.Client, e.FullMethod, e.Header, e.RemoteAddr == nil)
	case *stats.InHeader:
		j.note("in header", e.Client, e.FullMethod, e.Header, e.RemoteAddr == nil)
	case *stats.OutPayload:
		j.note("out payload", e.Client, e.Length, e.CompressedLength, e.WireLength, e.Payload == nil)
	case *stats.InPayload:
		j.note("in payload", e.Client, e.Length, e.CompressedLength, e.WireLength, e.Payload == nil)
	case *stats.OutTrailer:
		j.note("out trailer", e.Trailer, ctx.Err())
	case *stats.InTrailer:
		j.note("in trailer", e.Client, e.Trailer)
	case *stats.End:
		j.note("end", e.Client, status.Code(e.Error), e.EndTime.Before(e.BeginTime))
		close(j.ended)
	}
}

type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }
func (jsonCodec) Name() string                       { return "json" }

func init() { encoding.RegisterCodec(jsonCodec{}) }

// token is per-RPC credentials that check their context, as gRPC's own do.
type token struct{}

func (token) RequireTransportSecurity() bool { return true }

func (token) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	info, _ := credentials.RequestInfoFromContext(ctx)
	return map[string]string{"authorization": info.Method}, credentials.CheckSecurityLevel(info.AuthInfo, credentials.PrivacyAndIntegrity)
}

type okError struct{}

func (okError) Error() string              { return "fine" }
func (okError) GRPCStatus() *status.Status { return status.New(codes.OK, "fine") }

// overdue is a context whose deadline has passed, though its timer has not yet fired.
type overdue struct{ context.Context }

func (overdue) Deadline() (time.Time, bool) { return time.Unix(1, 0), true }

type oracleCase struct {
	handler func(ctx context.Context, t *trial) (any, error) // by default it replies with "reply"
	before  func(t *trial)
	md      metadata.MD
	opts    []grpc.CallOption
	method  string
	request any
	reply   any

	http2 bool // the short cut leaves it to gRPC
	// One end gives the call up, so gRPC's own outcome varies in the metadata and the events.
	cut bool
	// The error's text varies too, or speaks of HTTP/2's streams.
	anyText bool
}

func replying(body []byte) func(context.Context, *trial) (any, error) {
	return func(context.Context, *trial) (any, error) { return &pb.Payload{Body: body}, nil }
}

func failing(err error) func(context.Context, *trial) (any, error) {
	return func(context.Context, *trial) (any, error) { return nil, err }
}

func answering(header, trailer metadata.MD, err error) func(context.Context, *trial) (any, error) {
	return func(ctx context.Context, t *trial) (any, error) {
		t.handler.note(grpc.SetHeader(ctx, header), grpc.SetTrailer(ctx, trailer))
		return &pb.Payload{}, err
	}
}

// interrupted has the handler cause the end of the call, and wait for that.
func interrupted(cause func(*trial)) oracleCase {
	return oracleCase{cut: true, anyText: true, handler: func(ctx context.Context, t *trial) (any, error) {
		go cause(t)
		<-ctx.Done()
		t.handler.note(ctx.Err())
		return nil, status.Error(codes.Aborted, "the client must not see this")
	}}
}

func oracleCases() map[string]oracleCase {
	detailed, _ := status.New(codes.NotFound, "gone").WithDetails(&pb.Payload{Body: []byte("detail")})
	garbled, _ := status.New(codes.NotFound, "not \xff UTF-8").WithDetails(&pb.Payload{})
	foreign, _ := proto.Marshal(&spb.Status{Code: int32(codes.NotFound), Message: "from the trailer"})
	notUTF8 := &pb.SimpleResponse{Username: "\xff"}
	pairs, reserved := metadata.Pairs, metadata.Pairs("grpc-status", "3", "content-type", "x", "user-agent", "y", "te", "z", ":path", "/", "k", "v")
	return map[string]oracleCase{
		"plain":              {},
		"empty request":      {request: &pb.Payload{}},
		"empty reply":        {handler: replying(nil)},
		"nil reply":          {handler: failing(nil)},
		"long both ways":     {request: &pb.Payload{Body: make([]byte, 4<<20-20)}, handler: replying(make([]byte, 4<<20-20))},
		"long request":       {request: &pb.Payload{Body: make([]byte, 4<<20)}, http2: true, cut: true},
		"long reply":         {handler: replying(make([]byte, 4<<20)), cut: true},
		"raised limit":       {handler: replying(make([]byte, 4<<20)), opts: []grpc.CallOption{grpc.MaxCallRecvMsgSize(5 << 20)}},
		"lowered limit":      {opts: []grpc.CallOption{grpc.MaxCallRecvMsgSize(2)}, cut: true},
		"send limit":         {opts: []grpc.CallOption{grpc.MaxCallSendMsgSize(2)}, http2: true, cut: true},
		"bad request":        {request: notUTF8, http2: true, cut: true},
		"not a message":      {request: "text", http2: true, cut: true},
		"unreadable request": {request: &pb.EchoStatus{Message: "x"}, method: "Strict"},
		"bad reply":          {handler: func(context.Context, *trial) (any, error) { return notUTF8, nil }},
		"unreadable reply":   {handler: replying([]byte("\xff")), reply: &pb.SimpleResponse{}, cut: true},
		"unknown method":     {method: "Missing", http2: true, cut: true},

		"status":             {handler: failing(status.Error(codes.NotFound, " odd\ttext, 100% ☺\n"))},
		"unnamed code":       {handler: failing(status.Error(99, ""))},
		"plain error":        {handler: failing(errors.New("oops"))},
		"wrapped status":     {handler: failing(fmt.Errorf("outer: %w", detailed.Err()))},
		"context error":      {handler: failing(context.DeadlineExceeded)},
		"like a refusal":     {handler: failing(status.Error(codes.Unavailable, "rpc: the call is repeated over HTTP/2, since the server has not started it"))},
		"end of file":        {handler: failing(io.EOF)},
		"error that is OK":   {handler: failing(okError{})},
		"details":            {handler: answering(nil, pairs("grpc-status-details-bin", "mine"), detailed.Err())},
		"not UTF-8":          {handler: failing(garbled.Err())},
		"details by hand":    {handler: answering(nil, pairs("grpc-status-details-bin", string(foreign)), status.Error(codes.NotFound, "x"))},
		"details mismatched": {handler: answering(nil, pairs("grpc-status-details-bin", string(foreign)), status.Error(codes.Aborted, "x"))},

		"metadata":          {md: pairs("Key", "a", "key", " b ", "empty", "", "x-bin", "\x00\xff", "grpc-other", "1")},
		"key without value": {md: metadata.MD{"key": {}}},
		"long metadata":     {md: pairs("key", strings.Repeat("v", 2<<20))},
		"reserved metadata": {md: reserved, http2: true},
		"host":              {md: pairs("host", "elsewhere"), http2: true},
		"upper-case key":    {md: metadata.MD{"Key": {"a"}}, http2: true},
		"illegal key":       {md: pairs("a b", "c"), http2: true},
		"empty key":         {md: pairs("", "c"), http2: true},
		"illegal value":     {md: pairs("key", "☺"), http2: true},

		"header and trailer":  {handler: answering(pairs("h", "1", "h", "2", "h-bin", "\n"), pairs("t", "☺"), nil)},
		"both, and an error":  {handler: answering(pairs("h", "1"), pairs("t", "2"), io.EOF)},
		"trailer only":        {handler: answering(nil, pairs("t", "2"), io.EOF)},
		"reserved in answers": {handler: answering(reserved, reserved, nil)},
		"only reserved":       {handler: answering(pairs("te", "1"), nil, io.EOF)},
		"illegal header":      {handler: answering(metadata.MD{"Key": {"1"}}, nil, nil), cut: true, anyText: true},
		"illegal trailer":     {handler: answering(nil, pairs("t", "\n"), io.EOF), cut: true, anyText: true},
		"header twice": {handler: func(ctx context.Context, t *trial) (any, error) {
			t.handler.note(grpc.SetHeader(ctx, pairs("h", "1")), grpc.SendHeader(ctx, pairs("h", "2")))
			t.handler.note(grpc.SetHeader(ctx, pairs("h", "3")), grpc.SendHeader(ctx, nil), grpc.SetHeader(ctx, nil))
			return nil, io.EOF
		}},
		"empty header sent": {handler: func(ctx context.Context, _ *trial) (any, error) {
			return nil, errors.Join(grpc.SendHeader(ctx, nil), io.EOF)
		}},

		"codec":          {opts: []grpc.CallOption{grpc.CallContentSubtype("JSON")}},
		"proto by name":  {opts: []grpc.CallOption{grpc.CallContentSubtype("proto")}},
		"unknown codec":  {opts: []grpc.CallOption{grpc.CallContentSubtype("xml")}, http2: true},
		"forced codec":   {opts: []grpc.CallOption{grpc.ForceCodec(jsonCodec{})}, http2: true},
		"compressor":     {opts: []grpc.CallOption{grpc.UseCompressor(gzip.Name)}, http2: true},
		"credentials":    {opts: []grpc.CallOption{grpc.PerRPCCredentials(token{})}, http2: true},
		"wait for ready": {opts: []grpc.CallOption{grpc.WaitForReady(true), grpc.StaticMethod(), struct{ grpc.EmptyCallOption }{}}},

		"deadline":            {before: func(t *trial) { t.ctx, t.cancel = context.WithTimeout(t.ctx, time.Hour) }},
		"cancelled before":    {before: func(t *trial) { t.cancel() }, http2: true},
		"deadline before":     {before: func(t *trial) { t.ctx, t.cancel = context.WithTimeout(t.ctx, 0) }, http2: true},
		"deadline unnoticed":  {before: func(t *trial) { t.ctx = overdue{t.ctx} }, http2: true, cut: true},
		"closed before":       {before: func(t *trial) { _ = t.conn.Close() }, http2: true},
		"cancelled in a call": interrupted(func(t *trial) { t.cancel() }),
		"closed in a call":    interrupted(func(t *trial) { _ = t.conn.Close() }),
		"stopped in a call":   interrupted(func(t *trial) { t.server.Stop() }),
	}
}

// service returns the methods Call and Strict, which differ in the type of their request.
func (c oracleCase) service(t *trial) *grpc.ServiceDesc {
	handle := func(ctx context.Context, _ any) (any, error) {
		t.handled.Add(1)
		defer t.handled.Done()
		md, _ := metadata.FromIncomingContext(ctx)
		name, _ := grpc.Method(ctx)
		client, _ := peer.FromContext(ctx)
		_, timed := ctx.Deadline()
		t.handler.note(name, timed, client.AuthInfo.AuthType(), ctx.Value(connTag{}), md)
		if c.handler == nil {
			return &pb.Payload{Body: []byte("reply")}, nil
		}
		return c.handler(ctx, t)
	}
	desc := &grpc.ServiceDesc{ServiceName: "oracle"}
	for name, request := range map[string]proto.Message{"Call": &pb.Payload{}, "Strict": &pb.StreamingOutputCallRequest{}} {
		desc.Methods = append(desc.Methods, grpc.MethodDesc{
			MethodName: name,
			Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC's order
				if err := decode(request); err != nil {
					return nil, err
				}
				return intercept(ctx, request, &grpc.UnaryServerInfo{FullMethod: "/oracle/" + name}, handle)
			},
		})
	}
	return desc
}

// run makes the call on one way, and returns the journals.
func (c oracleCase) run(test *testing.T, way string) map[string][]string {
	t := &trial{clientEvents: journal{ended: make(chan struct{})}, serverEvents: journal{ended: make(chan struct{})}}
	t.ctx, t.cancel = context.WithCancel(test.Context())
	defer func() { t.cancel() }()
	counted := c.connect(test, t, way)
	if c.before != nil {
		c.before(t)
	}
	if c.md != nil {
		t.ctx = metadata.NewOutgoingContext(t.ctx, c.md)
	}
	method, request, reply := "/oracle/Call", c.request, c.reply
	if c.method != "" {
		method = "/oracle/" + c.method
	}
	if request == nil {
		request = &pb.Payload{Body: []byte("request")}
	}
	if reply == nil {
		reply = &pb.Payload{}
	}
	header, trailer, server, finished := metadata.Pairs("was", "here"), metadata.MD(nil), peer.Peer{}, 0
	err := t.conn.Invoke(t.ctx, method, request, reply, slices.Concat(c.opts, []grpc.CallOption{
		grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(&server), grpc.OnFinish(func(error) { finished++ }),
	})...)
	t.client.note(status.Code(err), finished, server.AuthInfo == nil, trailer == nil)
	if !c.anyText {
		t.client.note(err)
	}
	if way == "short cut" {
		require.Equal(test, !c.http2, counted().ShortCut == 1, "%+v", counted())
	}
	seen := map[string][]string{}
	if !c.cut {
		t.client.note(header == nil, header, trailer, status.Convert(err).Details(), proto.Size(reply.(proto.Message)))
		if server.AuthInfo != nil {
			<-t.serverEvents.ended
		}
		// gRPC reports a client's events from two goroutines.
		seen["client's events"], seen["server's events"] = slices.Sorted(slices.Values(t.clientEvents.read())), t.serverEvents.read()
	}
	t.handled.Wait()
	seen["client"], seen["handler"] = t.client.read(), t.handler.read()
	return seen
}

// connect starts the server and the client, and returns the client's Stats if it has that.
func (c oracleCase) connect(test *testing.T, t *trial, way string) func() rpc.Stats {
	path := filepath.Join(shortTempDir(test), "s")
	inServer := func(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		t.handler.note("interceptor", info.FullMethod)
		return next(ctx, request)
	}
	inClient := func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		t.client.note("interceptor", method, cc == t.conn, cc.Target() == "unix://"+path)
		return next(ctx, method, request, reply, cc, opts...)
	}
	serve := func(l net.Listener, err error) {
		require.NoError(test, err)
		go func() { _ = t.server.Serve(l) }()
		test.Cleanup(func() {
			_ = t.conn.Close()
			t.server.Stop()
		})
	}
	if way == "stock" {
		t.server = grpc.NewServer(grpc.Creds(local.NewCredentials()), grpc.UnaryInterceptor(inServer), grpc.StatsHandler(&t.serverEvents))
		t.server.RegisterService(c.service(t), nil)
		serve(net.Listen("unix", path))
		var err error
		t.conn, err = grpc.NewClient("unix://"+path,
			grpc.WithTransportCredentials(local.NewCredentials()), grpc.WithUnaryInterceptor(inClient), grpc.WithStatsHandler(&t.clientEvents))
		require.NoError(test, err)
		return nil
	}
	server := rpc.NewServer(rpc.WithUnaryServerInterceptors(inServer), rpc.WithStatsHandlers(&t.serverEvents))
	t.server = server.GRPC()
	if way == "short cut" {
		server.RegisterService(c.service(t), nil)
	} else {
		t.server.RegisterService(c.service(t), nil)
	}
	serve(netconn.Listen(path))
	conn, err := rpc.DialPatiently(t.ctx, "unix://"+path, rpc.WithUnaryClientInterceptors(inClient), rpc.WithStatsHandlers(&t.clientEvents))
	require.NoError(test, err)
	t.conn = conn.GRPC()
	return conn.Stats
}

func TestBothWaysBehaveAsStockGRPC(t *testing.T) {
	for name, c := range oracleCases() {
		t.Run(name, func(t *testing.T) {
			want := c.run(t, "stock")
			require.Equal(t, want, c.run(t, "short cut"), "on the short cut")
			require.Equal(t, want, c.run(t, "HTTP/2"), "over HTTP/2")
		})
	}
}
