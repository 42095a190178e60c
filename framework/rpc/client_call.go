package rpc

import (
	"context"
	"errors"
	"math"
	"reflect"
	"time"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/gomca/gomca/framework/rpc/internal/frame"
)

// A clientCall is an attempt to make a unary call on the short cut. The attempt is not made if gRPC would
// refuse the request or change it, so that gRPC alone has the rules and the errors for that.
type clientCall struct {
	ctx     context.Context
	session *clientSession // nil if there is none
	stats   statsHandlers

	request          frame.Call
	codec            encoding.CodecV2
	maxSend, maxRecv int
	waitForReady     bool

	header, trailer metadata.MD // as they came, and nil until then
	answered        bool        // the server has sent a header or a reply
	ended           bool        // it has sent the status
}

// errHandedBack ends an attempt that the server has not started, and never will.
var errHandedBack = status.Error(codes.Unavailable, "rpc: the call is repeated over HTTP/2, since the server has not started it")

// run reports whether it has made the call. If not, no handler has seen it.
func (c *clientCall) run(method string, request, reply any, opts []grpc.CallOption) (made bool, err error) {
	s := c.session
	if s == nil || !s.methods[method] || c.ctx.Err() != nil || c.expired() {
		return false, nil
	}
	honoured, usual := c.readOptions(opts), c.readMetadata()
	if !honoured || !usual {
		return false, nil
	}
	conn := s.take()
	if conn == nil {
		return false, nil
	}
	data, err := encode(c.codec, request)
	defer data.Free()
	if err != nil || data.Len() > min(c.maxSend, s.maxMessage, frame.MaxMessage) {
		s.release(conn)
		return false, nil
	}
	c.request.Method, c.stats = method, s.client.stats
	if c.stats == nil {
		err = c.exchange(conn, request, data, reply)
	} else {
		err = c.exchangeWithStats(conn, request, data, reply)
	}
	if err == errHandedBack { //nolint:errorlint // errors.Is would also match a handler's status with the same text
		return false, nil
	}
	c.report(opts)
	return true, err
}

// readOptions reports whether the short cut can honour them all.
func (c *clientCall) readOptions(opts []grpc.CallOption) bool {
	c.maxSend = math.MaxInt
	for _, opt := range opts {
		switch opt := opt.(type) {
		case grpc.MaxRecvMsgSizeCallOption:
			c.maxRecv = opt.MaxRecvMsgSize
		case grpc.StaticMethodCallOption, grpc.EmptyCallOption, grpc.MaxRetryRPCBufferSizeCallOption:
		case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.PeerCallOption, grpc.OnFinishCallOption:
		case grpc.FailFastCallOption:
			c.waitForReady = !opt.FailFast
		case grpc.MaxSendMsgSizeCallOption:
			c.maxSend = opt.MaxSendMsgSize
		case grpc.ContentSubtypeCallOption:
			c.request.Codec = opt.ContentSubtype
		default:
			if !forInterceptors(opt) {
				return false
			}
		}
	}
	c.codec = codecNamed(c.request.Codec)
	return c.codec != nil
}

// forInterceptors reports whether an option embeds the empty one, as those do that mean something
// only to an interceptor.
func forInterceptors(opt grpc.CallOption) bool {
	v := reflect.Indirect(reflect.ValueOf(opt))
	if v.Kind() != reflect.Struct {
		return false
	}
	field, ok := v.Type().FieldByName("EmptyCallOption")
	return ok && field.Anonymous
}

// readMetadata reports whether the context's metadata would reach a handler as it is.
func (c *clientCall) readMetadata() bool {
	c.request.Metadata, _ = metadata.FromOutgoingContext(c.ctx)
	return c.request.Metadata == nil || isUsual(c.request.Metadata) && !hasUpperCaseKey(c.ctx)
}

func (c *clientCall) exchangeWithStats(conn *clientConnection, request any, data mem.BufferSlice, reply any) (err error) {
	s, begin := c.session, &stats.Begin{Client: true, BeginTime: time.Now(), FailFast: !c.waitForReady}
	c.ctx = c.stats.TagRPC(c.ctx, &stats.RPCTagInfo{FullMethodName: c.request.Method, FailFast: begin.FailFast})
	c.stats.HandleRPC(c.ctx, begin)
	if usual := c.readMetadata(); usual { // a handler may have added some
		c.ctx = peer.NewContext(c.ctx, s.peer)
		header := metadata.Join(c.request.Metadata, metadata.Pairs("user-agent", "grpc-go/"+grpc.Version))
		c.stats.HandleRPC(c.ctx, &stats.OutHeader{
			Client: true, FullMethod: c.request.Method, Header: header, RemoteAddr: s.peer.Addr, LocalAddr: s.peer.LocalAddr,
		})
		err = c.exchange(conn, request, data, reply)
	} else {
		s.release(conn)
		err = errHandedBack
	}
	c.stats.HandleRPC(c.ctx, &stats.End{Client: true, BeginTime: begin.BeginTime, EndTime: time.Now(), Trailer: c.fullTrailer(), Error: err})
	return err
}

// exchange makes the call on a connection, and gives that up.
func (c *clientCall) exchange(conn *clientConnection, request any, data mem.BufferSlice, reply any) error {
	s := c.session
	if deadline, ok := c.ctx.Deadline(); ok {
		c.request.Timeout = max(1, time.Until(deadline))
	}
	if err := conn.out.Call(&c.request); err != nil {
		s.release(conn)
		return errHandedBack
	}
	stop := func() bool { return true }
	if c.ctx.Done() != nil {
		stop = context.AfterFunc(c.ctx, func() { _ = conn.Close() })
	}
	conn.out.Message(data)
	err := errHandedBack // the server runs nothing before it has the whole request
	if flushErr := conn.out.Flush(); flushErr == nil {
		c.stats.sent(c.ctx, true, request, data.Len())
		err = c.receive(conn, reply)
	}
	if open := stop(); open && c.ended {
		s.release(conn)
		return err
	}
	s.discard(conn)
	if !c.ended && !c.expired() { // after the deadline, the handler should see that as the cause
		go s.cancel(conn)
	}
	return err
}

// receive reads the server's frames up to the status.
func (c *clientCall) receive(conn *clientConnection, reply any) error {
	replied := false
	for {
		h, err := conn.in.Next()
		switch {
		case err != nil:
		case h.Kind == frame.KindRefusal && !c.answered:
			return errHandedBack
		case h.Kind == frame.KindHeader && !c.answered:
			c.header, err = conn.in.Header(h)
			c.noteHeader(h.Length)
		case h.Kind == frame.KindMessage && !replied:
			if !c.answered {
				c.noteHeader(0)
			}
			replied, err = true, c.receiveReply(conn, h, reply)
		case h.Kind == frame.KindStatus:
			var end frame.Status
			if end, err = conn.in.Status(h); err == nil {
				return c.conclude(end, h.Length, replied)
			}
		default:
			err = frame.ErrCorrupt
		}
		if err != nil {
			return c.explain(err)
		}
	}
}

func (c *clientCall) noteHeader(length int) {
	c.answered = true
	if c.stats != nil {
		c.stats.HandleRPC(c.ctx, &stats.InHeader{Client: true, Header: c.fullHeader(), WireLength: length})
	}
}

func (c *clientCall) receiveReply(conn *clientConnection, h frame.Head, reply any) error {
	if h.Length > c.maxRecv {
		return status.Errorf(codes.ResourceExhausted, "grpc: received message larger than max (%d vs. %d)", h.Length, c.maxRecv)
	}
	data, err := conn.in.Message(h)
	defer data.Free()
	if err == nil {
		err = decode(c.codec, data, reply)
	}
	if err == nil {
		c.stats.received(c.ctx, true, reply, h.Length)
	}
	return err
}

// conclude returns the error of a call whose status has come.
func (c *clientCall) conclude(end frame.Status, length int, replied bool) error {
	c.ended, c.trailer = true, end.Trailer
	if c.stats != nil {
		c.stats.HandleRPC(c.ctx, &stats.InTrailer{Client: true, Trailer: c.fullTrailer(), WireLength: length})
	}
	var full spb.Status
	details := end.Trailer[detailsKey]
	switch hasDetails := len(details) == 1 && proto.Unmarshal([]byte(details[0]), &full) == nil; {
	case hasDetails && full.GetCode() != int32(end.Code):
		return status.Errorf(codes.Internal, "%s mismatch: grpc-status=%v, grpc-message=%q, %[1]s=%+[4]v", detailsKey, end.Code, end.Message, &full)
	case end.Code == codes.OK && !replied:
		return status.Error(codes.Internal, "cardinality violation: received no response message from non-server-streaming RPC")
	case hasDetails:
		return status.ErrorProto(&full)
	}
	return status.Error(end.Code, end.Message)
}

func (c *clientCall) expired() bool {
	deadline, timed := c.ctx.Deadline()
	return timed && !time.Now().Before(deadline)
}

// explain gives a status to an error of the connection.
func (c *clientCall) explain(err error) error {
	_, hasStatus := status.FromError(err)
	switch {
	case hasStatus:
		return err
	case c.ctx.Err() != nil:
		return contextStatus(c.ctx.Err())
	case c.expired(): // the server's timer has fired before ours
		return contextStatus(context.DeadlineExceeded)
	case c.session.client.grpc.GetState() == connectivity.Shutdown:
		return grpc.ErrClientConnClosing //nolint:staticcheck // it is what gRPC returns
	case errors.Is(err, frame.ErrCorrupt):
		return status.Errorf(codes.Internal, "rpc: %v", err)
	}
	return status.Errorf(codes.Unavailable, "error reading from server: %v", err)
}

// fullHeader returns the header as gRPC shows it: with the content type, or nil if only a status came.
func (c *clientCall) fullHeader() metadata.MD {
	if !c.answered {
		return nil
	}
	return metadata.Join(contentType(c.request.Codec), c.header)
}

// fullTrailer returns the trailer as gRPC shows it, which has the content type if no header did.
func (c *clientCall) fullTrailer() metadata.MD {
	if c.ended && !c.answered {
		return metadata.Join(contentType(c.request.Codec), c.trailer)
	}
	return c.trailer.Copy()
}

// report gives the results of the call to the options that ask for them.
func (c *clientCall) report(opts []grpc.CallOption) {
	for _, opt := range opts {
		switch opt := opt.(type) {
		case grpc.HeaderCallOption:
			*opt.HeaderAddr = c.fullHeader()
		case grpc.TrailerCallOption:
			*opt.TrailerAddr = c.fullTrailer()
		case grpc.PeerCallOption:
			*opt.PeerAddr = *c.session.peer
		}
	}
}
