package rpc

import (
	"context"
	"maps"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/gomca/gomca/framework/rpc/internal/frame"
)

// A serverCall is one call on the short cut. It is the [grpc.ServerTransportStream] that [grpc.SetHeader]
// and its like find in the handler's context.
type serverCall struct {
	conn    *serverConnection
	call    frame.Call
	length  int // of that frame
	method  method
	request mem.Buffer
	codec   encoding.CodecV2
	ctx     context.Context
	cancel  context.CancelFunc

	mu              sync.Mutex // guards what follows, and writing to the connection
	header, trailer metadata.MD
	headerSent      bool
	trailerSent     bool
	finished        bool // the status has gone, so the connection may be another call's
	broken          bool // the connection can take no other call
}

// read takes the whole request, so that no code runs for one that was cut short. An honest client
// sends only what the session's header allows.
func (c *serverCall) read() error {
	in, server := c.conn.in, c.conn.server
	h, err := in.Next()
	if err != nil {
		return err
	}
	c.length = h.Length
	if c.call, err = in.Call(h); err != nil {
		return err
	}
	if h, err = in.Next(); err != nil {
		return err
	}
	c.method = server.methods[c.call.Method]
	if c.method.handler == nil || h.Kind != frame.KindMessage || h.Length > server.maxMessage || !isUsual(c.call.Metadata) {
		return frame.ErrCorrupt
	}
	c.request, err = in.Message(h)
	return err
}

// run calls the handler, and sends its answer.
func (c *serverCall) run() {
	defer c.request.Free()
	server := c.conn.server
	server.shortCut.Add(1)
	c.codec = codecNamed(c.call.Codec)
	if c.codec == nil {
		c.codec = codecNamed("")
	}
	if c.call.Timeout > 0 {
		c.ctx, c.cancel = context.WithTimeout(c.conn.ctx, c.call.Timeout)
	} else {
		c.ctx, c.cancel = context.WithCancel(c.conn.ctx)
	}
	defer c.cancel()
	if c.call.Metadata != nil || c.call.Codec != "" { // otherwise the session's is right
		md, _ := metadata.FromIncomingContext(c.ctx) // a copy, with only keys that no request has
		maps.Copy(md, c.call.Metadata)
		md["content-type"] = contentType(c.call.Codec)["content-type"]
		c.ctx = metadata.NewIncomingContext(c.ctx, md)
	}
	var began time.Time
	if server.stats != nil {
		began = c.begin()
	}
	ctx := grpc.NewContextWithServerTransportStream(c.ctx, c)
	reply, err := c.method.handler(c.method.service, ctx, c.decodeRequest, server.unary)
	if err == nil {
		err = c.sendReply(reply)
	}
	outcome, hasStatus := status.FromError(err)
	if !hasStatus {
		outcome = status.FromContextError(err)
	}
	c.finish(outcome)
	if server.stats != nil {
		end := &stats.End{BeginTime: began, EndTime: time.Now(), Error: outcome.Err()}
		c.conn.session.serving.Go(func() { // the client's next call must not wait for this
			if c.trailerSent {
				server.stats.HandleRPC(c.ctx, &stats.OutTrailer{Trailer: c.trailer.Copy()})
			}
			server.stats.HandleRPC(ctx, end)
		})
	}
}

func (c *serverCall) begin() time.Time {
	handlers := c.conn.server.stats
	md, _ := metadata.FromIncomingContext(c.ctx)
	client, _ := peer.FromContext(c.ctx)
	c.ctx = handlers.TagRPC(c.ctx, &stats.RPCTagInfo{FullMethodName: c.call.Method})
	handlers.HandleRPC(c.ctx, &stats.InHeader{
		FullMethod: c.call.Method, Header: md, RemoteAddr: client.Addr, LocalAddr: client.LocalAddr, WireLength: c.length,
	})
	begin := &stats.Begin{BeginTime: time.Now()}
	handlers.HandleRPC(c.ctx, begin)
	return begin.BeginTime
}

func (c *serverCall) decodeRequest(into any) error {
	err := decode(c.codec, c.request, into)
	if err != nil {
		c.finish(status.Convert(err)) // whatever the handler makes of it
		return err
	}
	c.conn.server.stats.received(c.ctx, false, into, c.request.Len())
	return nil
}

func (c *serverCall) sendReply(reply any) error {
	data, err := encode(c.codec, reply)
	if err != nil {
		return err
	}
	defer data.Free()
	if data.Len() > frame.MaxMessage {
		return status.Errorf(codes.ResourceExhausted, "trying to send message larger than max (%d vs. %d)", data.Len(), frame.MaxMessage)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.ctx.Err(); err != nil || c.finished {
		return contextStatus(err)
	}
	if !c.headerSent {
		c.addHeaderLocked(len(c.header) > 0)
	}
	if !c.finished {
		c.conn.out.Message(data)
		c.conn.server.stats.sent(c.ctx, false, reply, data.Len())
	}
	return nil
}

// addHeaderLocked leaves the frame out unless it is needed, since a reply stands for an empty one.
func (c *serverCall) addHeaderLocked(needed bool) {
	c.headerSent = true
	md, err := outgoing(c.header)
	if err == nil && needed {
		err = c.conn.out.Header(md)
	}
	if err != nil {
		c.failLocked(err)
	} else if handlers := c.conn.server.stats; handlers != nil {
		handlers.HandleRPC(c.ctx, &stats.OutHeader{Header: c.header.Copy()})
	}
}

// failLocked ends a call whose metadata cannot be sent.
func (c *serverCall) failLocked(cause error) {
	_ = c.conn.out.Status(frame.Status{Code: codes.Internal, Message: cause.Error()}) // it is short
	c.finished, c.broken = true, c.conn.out.Flush() != nil
}

// finish sends the status, unless that has been done. If the call's context has ended it hangs up
// instead, so that the client reports that and not what the handler has made of it.
func (c *serverCall) finish(outcome *status.Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.finished && c.ctx.Err() != nil {
		c.finished, c.broken = true, true
	}
	if !c.finished && !c.headerSent && len(c.header) > 0 {
		c.addHeaderLocked(true)
	}
	if c.finished {
		return
	}
	// The conversion replaces the bytes that are not UTF-8, as gRPC does.
	end := frame.Status{Code: outcome.Code(), Message: string([]rune(outcome.Message()))}
	var err error
	end.Trailer, err = outgoing(c.trailer)
	if full := outcome.Proto(); len(full.GetDetails()) > 0 {
		delete(c.trailer, detailsKey)
		delete(end.Trailer, detailsKey)
		if details, err := proto.Marshal(full); err == nil {
			end.Trailer = metadata.Join(end.Trailer, metadata.Pairs(detailsKey, string(details)))
		}
	}
	if err == nil {
		err = c.conn.out.Status(end)
	}
	if err != nil {
		c.failLocked(err)
		return
	}
	c.cancel() // as in gRPC, the handler's context has ended by the time that the client has the status
	c.finished, c.trailerSent, c.broken = true, true, c.conn.out.Flush() != nil
}

// errTooLate is gRPC's error for metadata that can no longer be sent.
var errTooLate = status.Error(codes.Internal, "transport: SendHeader called multiple times")

func (c *serverCall) Method() string { return c.call.Method }

func (c *serverCall) SetHeader(md metadata.MD) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.headerSent || c.finished || c.ctx.Err() != nil {
		return errTooLate
	}
	c.header = metadata.Join(c.header, md)
	return nil
}

func (c *serverCall) SendHeader(md metadata.MD) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ctx.Err() != nil:
		return contextStatus(c.ctx.Err())
	case c.headerSent || c.finished:
		return errTooLate
	}
	c.header = metadata.Join(c.header, md)
	c.addHeaderLocked(true)
	if err := c.conn.out.Flush(); err != nil {
		c.conn.cancel()
	}
	return nil
}

func (c *serverCall) SetTrailer(md metadata.MD) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.finished || c.ctx.Err() != nil {
		return errTooLate
	}
	c.trailer = metadata.Join(c.trailer, md)
	return nil
}
