package rpc

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/gomca/gomca/framework/rpc/internal/frame"
)

// A serverConnection runs one call at a time, on its own goroutine.
type serverConnection struct {
	net.Conn
	in     frame.Reader
	out    *frame.Writer
	server *Server
	turns  chan struct{}   // the session's
	ctx    context.Context // ends when the client cancels the call or goes; that closes the connection
	cancel context.CancelFunc
	state  atomic.Uint32
}

// The bits of a connection's state.
const (
	running = 1 << iota
	draining
)

var longAgo = time.Unix(1, 0)

// drain ends the connection after its present call, if it has one.
func (c *serverConnection) drain() {
	if c.state.Or(draining)&running == 0 {
		_ = c.SetReadDeadline(longAgo)
	}
}

func (c *serverConnection) serve() {
	for c.state.And(^uint32(running))&draining == 0 {
		var call frame.Call
		h, err := c.in.Next()
		if err == nil && h.Kind == frame.KindCall {
			call, err = c.in.Call(h)
		}
		if c.state.Or(running)&draining != 0 {
			break
		}
		if err != nil || h.Kind != frame.KindCall || !c.handle(&call) {
			return
		}
	}
	c.out.Empty(frame.KindRefusal, 0)
	_ = c.SetWriteDeadline(time.Now().Add(time.Second))
	_ = c.out.Flush()
}

// noMetadata is never changed: package metadata gives handlers copies.
var noMetadata = metadata.MD{}

// handle runs a call, and reports whether the connection can take another.
func (c *serverConnection) handle(call *frame.Call) bool {
	s := &serverStream{conn: c, name: call.Method}
	var ctx context.Context
	var cancel context.CancelFunc
	if call.Timeout > 0 {
		ctx, cancel = context.WithTimeout(c.ctx, call.Timeout)
	} else {
		ctx, cancel = context.WithCancel(c.ctx)
	}
	defer cancel()
	if call.Metadata == nil {
		call.Metadata = noMetadata
	}
	s.ctx = grpc.NewContextWithServerTransportStream(metadata.NewIncomingContext(ctx, call.Metadata), (*transportStream)(s))

	var err error
	if s.method = c.server.methods[call.Method]; s.method == nil {
		err = status.Errorf(codes.Unimplemented, "rpc: the server has no method %.200q", call.Method)
	} else if s.codec, err = codecNamed(call.Codec); err == nil {
		return s.finish(s.run())
	}
	return s.finish(nil, err)
}

// run calls the handler. For a unary one it returns the reply.
func (s *serverStream) run() (reply mem.BufferSlice, err error) {
	// A client keeps to the limit by itself, except that it does not wait for cancelled handlers.
	select {
	case s.conn.turns <- struct{}{}:
	default:
		select {
		case s.conn.turns <- struct{}{}:
		case <-s.ctx.Done():
			return nil, s.ctx.Err()
		}
	}
	defer func() { <-s.conn.turns }()
	m := s.method
	if m.unary == nil {
		// The deadline must reach a handler that is blocked in RecvMsg or SendMsg.
		stop := context.AfterFunc(s.ctx, s.conn.cancel)
		err = m.stream(m.service, s)
		s.closing = !stop()
		return nil, err
	}
	// The request is read first, so that no code runs for a call that was cut short.
	request, err := s.receive()
	if err != nil {
		return nil, err
	}
	response, err := m.unary(m.service, s.ctx, func(into any) error { return frame.Decode(s.codec, request, into) }, s.conn.server.unary)
	if err != nil {
		return nil, err
	}
	if reply, err = frame.Encode(s.codec, response, math.MaxInt); err == nil && reply == nil {
		reply = mem.BufferSlice{}
	}
	return reply, err
}

// A serverStream is a [grpc.ServerStream], and the state of a unary call too. Once the handler has
// returned, its methods fail, since the connection may be another call's.
type serverStream struct {
	conn    *serverConnection
	name    string
	method  *method
	codec   encoding.CodecV2
	ctx     context.Context
	done    atomic.Bool
	closing bool // the connection is being closed

	recvMu      sync.Mutex
	receivedAll atomic.Bool
	recvErr     error

	sendMu          sync.Mutex
	header, trailer metadata.MD
	headerSent      bool
}

// finish sends the reply, if there is one, and the status. It reports whether the connection can take
// another call.
func (s *serverStream) finish(reply mem.BufferSlice, result error) bool {
	s.done.Store(true)
	defer reply.Free()
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	if err := s.addHeaderLocked(false); err != nil {
		reply, result = nil, err
	}
	if reply != nil {
		s.conn.out.Message(0, reply)
	}
	end := frame.Status{Trailer: s.trailer}
	if result != nil {
		var ok bool
		if end.Status, ok = status.FromError(result); !ok {
			end.Status = status.FromContextError(result)
		}
	}
	var flags frame.Flags
	if s.receivedAll.Load() && !s.closing {
		flags = frame.Last
	}
	s.conn.out.Status(flags, end)
	return s.conn.out.Flush() == nil && flags != 0
}

var errCallEnded = status.Error(codes.Canceled, "rpc: the call has ended")

// explain gives a status to an error of the connection, and cancels the call.
func (s *serverStream) explain(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	if s.conn.cancel(); errors.Is(err, frame.ErrCorrupt) {
		return status.Errorf(codes.Internal, "rpc: %v", err)
	}
	return status.FromContextError(s.ctx.Err()).Err()
}

func (s *serverStream) receive() (data mem.Buffer, err error) {
	s.recvMu.Lock()
	defer s.recvMu.Unlock()
	switch {
	case s.recvErr != nil:
		return nil, s.recvErr
	case s.receivedAll.Load():
		return nil, io.EOF
	case s.done.Load():
		return nil, errCallEnded
	}
	h, err := s.conn.in.Next()
	switch {
	case err != nil:
	case h.Kind == frame.KindMessage:
		data, err = s.conn.in.Message(h, s.conn.server.maxMessage)
	case h.Kind != frame.KindEnd:
		err = frame.ErrCorrupt
	}
	if err != nil {
		s.recvErr = s.explain(err)
		return nil, s.recvErr
	}
	if h.Flags&frame.Last != 0 || data == nil {
		s.receivedAll.Store(true)
	}
	if data != nil {
		return data, nil
	}
	if !s.method.info.IsClientStream {
		return nil, status.Error(codes.Internal, "rpc: the client sent no request")
	}
	return nil, io.EOF
}

func (s *serverStream) RecvMsg(message any) error {
	data, err := s.receive()
	if err != nil {
		return err
	}
	return frame.Decode(s.codec, data, message)
}

func (s *serverStream) SendMsg(message any) error {
	data, err := frame.Encode(s.codec, message, math.MaxInt)
	if err != nil {
		return err
	}
	defer data.Free()
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	if s.done.Load() {
		return errCallEnded
	}
	if err := s.addHeaderLocked(false); err != nil {
		return err
	}
	s.conn.out.Message(0, data)
	return s.flushLocked()
}

func (s *serverStream) flushLocked() error {
	if err := s.conn.out.Flush(); err != nil {
		return s.explain(err)
	}
	return nil
}

// addHeaderLocked leaves out an empty header, unless the handler has asked for it to be sent.
func (s *serverStream) addHeaderLocked(evenEmpty bool) error {
	if s.headerSent {
		return nil
	}
	if s.headerSent = true; len(s.header) == 0 && !evenEmpty {
		return nil
	}
	return s.conn.out.Header(s.header)
}

func (s *serverStream) SetHeader(md metadata.MD) error {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	return s.setHeaderLocked(md)
}

func (s *serverStream) setHeaderLocked(md metadata.MD) error {
	if s.headerSent {
		return status.Error(codes.Internal, "rpc: the header has been sent already")
	}
	s.header = metadata.Join(s.header, md)
	return nil
}

func (s *serverStream) SendHeader(md metadata.MD) error {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	err := s.setHeaderLocked(md)
	if err == nil {
		err = s.addHeaderLocked(true)
	}
	if err == nil {
		err = s.flushLocked()
	}
	return err
}

func (s *serverStream) SetTrailer(md metadata.MD) {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	s.trailer = metadata.Join(s.trailer, md)
}

func (s *serverStream) Context() context.Context { return s.ctx }

// A transportStream is what [grpc.SetHeader] and its like find in a handler's context.
type transportStream serverStream

func (t *transportStream) Method() string                  { return t.name }
func (t *transportStream) SetHeader(md metadata.MD) error  { return (*serverStream)(t).SetHeader(md) }
func (t *transportStream) SendHeader(md metadata.MD) error { return (*serverStream)(t).SendHeader(md) }

func (t *transportStream) SetTrailer(md metadata.MD) error {
	(*serverStream)(t).SetTrailer(md)
	return nil
}
