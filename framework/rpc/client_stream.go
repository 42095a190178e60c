package rpc

import (
	"context"
	"io"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/gomca/gomca/framework/rpc/internal/frame"
)

// A clientStream is a [grpc.ClientStream]. One goroutine may send while another receives.
type clientStream struct {
	call
	desc     *grpc.StreamDesc
	streamed context.Context // what Context returns
	cancel   context.CancelFunc
	unwatch  func() bool
	aborted  atomic.Pointer[error] // why the call ends; set once

	headed chan struct{} // closed once the header is known

	sendMu  sync.Mutex
	sentAll bool

	// recvTurn is a lock, which Header can wait for together with headed. It guards what follows.
	recvTurn chan struct{}
	pending  mem.Buffer // a message that Header has read
	replied  bool
	result   error // what RecvMsg returns from the end on
}

func (c *ClientConn) newStream(ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	s := &clientStream{call: call{ctx: ctx, client: c, opts: opts}, desc: desc, headed: make(chan struct{}), recvTurn: make(chan struct{}, 1)}
	if err := s.begin(method); err != nil {
		s.report(err)
		return nil, err
	}
	s.streamed, s.cancel = context.WithCancel(peer.NewContext(ctx, s.conn.peer))
	s.recvTurn <- struct{}{}
	defer func() { <-s.recvTurn }()
	s.unwatch = context.AfterFunc(ctx, func() { s.abort(status.FromContextError(ctx.Err()).Err()) })
	return s, nil
}

func (s *clientStream) begin(method string) (err error) {
	if err := s.read(s.ctx, s.client, method, s.opts); err != nil {
		return err
	}
	for tries := 1; ; tries++ {
		if err := s.ctx.Err(); err != nil {
			return status.FromContextError(err).Err()
		}
		if s.conn, err = s.client.connection(s.ctx, s.waitForReady); err != nil {
			return err
		}
		conn := s.conn
		s.setTimeout(s.ctx)
		if err := conn.out.Call(0, &s.request); err != nil {
			conn.release()
			return err
		}
		stop := context.AfterFunc(s.ctx, func() { _ = conn.Close() })
		err = conn.out.Flush()
		if stop() && err == nil {
			return nil
		}
		conn.abandon(true)
		if err = s.explain(io.ErrClosedPipe); status.Code(err) != codes.Unavailable || tries == maxTries {
			return err
		}
		conn.session.retire()
	}
}

// abort ends the call from outside the receiver.
func (s *clientStream) abort(cause error) {
	if !s.aborted.CompareAndSwap(nil, &cause) {
		return
	}
	_ = s.conn.Close() // which makes a blocked receiver leave
	s.recvTurn <- struct{}{}
	defer func() { <-s.recvTurn }()
	_ = s.finish(cause) // a receiver gets it from the stream
}

// finish needs recvTurn. It gives the connection up, and returns the call's result.
func (s *clientStream) finish(result error) error {
	if s.result != nil {
		return s.result
	}
	s.unwatch()
	// Whoever sets aborted first decides whether the connection is closed.
	intact := s.aborted.CompareAndSwap(nil, &result)
	s.result = *s.aborted.Load()
	if intact && s.reusable {
		s.sendMu.Lock() // the server has read our last frame, so its sender is just leaving
		s.conn.release()
		s.sendMu.Unlock()
	} else {
		s.conn.abandon(s.mayRun())
	}
	s.noteHeader()
	s.cancel()
	if s.result == io.EOF { //nolint:errorlint // it comes unwrapped
		s.report(nil)
	} else {
		s.report(s.result)
	}
	return s.result
}

func (s *clientStream) noteHeader() {
	select {
	case <-s.headed:
	default:
		close(s.headed)
	}
}

// SendMsg returns [io.EOF] once the call has ended. RecvMsg then has its status.
func (s *clientStream) SendMsg(message any) error {
	data, err := frame.Encode(s.codec, message, s.maxSend)
	if err == nil {
		defer data.Free()
		err = s.send(data)
	}
	if err != nil && err != io.EOF { //nolint:errorlint // it comes unwrapped
		s.abort(err)
		return err
	}
	if !s.desc.ClientStreams {
		return nil // generated code would return without the call's status
	}
	return err
}

func (s *clientStream) send(data mem.BufferSlice) error {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	switch {
	case s.sentAll:
		return status.Error(codes.Internal, "rpc: SendMsg after the stream's last message")
	case s.aborted.Load() != nil:
		return io.EOF
	}
	var flags frame.Flags
	if s.sentAll = !s.desc.ClientStreams; s.sentAll {
		flags = frame.Last
	}
	if s.conn.out.Message(flags, data); s.conn.out.Flush() != nil {
		return io.EOF
	}
	return nil
}

// CloseSend returns nil, as gRPC's does. If the call has failed, RecvMsg says so.
func (s *clientStream) CloseSend() error {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	if !s.sentAll && s.aborted.Load() == nil {
		s.conn.out.Empty(frame.KindEnd, frame.Last)
		_ = s.conn.out.Flush()
	}
	s.sentAll = true
	return nil
}

// advance needs recvTurn. It reads one frame, and keeps a message in pending.
func (s *clientStream) advance() {
	data, err := s.next()
	if s.pending = data; err != nil {
		_ = s.finish(err)
	}
	s.noteHeader()
}

func (s *clientStream) RecvMsg(message any) error {
	s.recvTurn <- struct{}{}
	defer func() { <-s.recvTurn }()
	if err := s.ctx.Err(); err != nil {
		return s.finish(status.FromContextError(err).Err())
	}
	for s.result == nil && s.pending == nil {
		s.advance()
	}
	if s.result == io.EOF && !s.desc.ServerStreams && !s.replied { //nolint:errorlint // it comes unwrapped
		return errNotOneReply
	}
	if s.result != nil {
		return s.result
	}
	data := s.pending
	s.pending, s.replied = nil, true
	if err := frame.Decode(s.codec, data, message); err != nil {
		return s.finish(err)
	}
	if s.desc.ServerStreams {
		return nil
	}
	if s.advance(); s.result == io.EOF { //nolint:errorlint // it comes unwrapped
		return nil
	}
	return s.finish(errNotOneReply)
}

// Header waits for the server's first frame. If the call has failed, RecvMsg says so.
func (s *clientStream) Header() (metadata.MD, error) {
	select {
	case <-s.headed:
	case s.recvTurn <- struct{}{}:
		if !s.answered && s.result == nil {
			s.advance()
		}
		<-s.recvTurn
	}
	return s.header.Copy(), nil
}

// Trailer is valid once RecvMsg has returned an error, or the only reply.
func (s *clientStream) Trailer() metadata.MD {
	s.recvTurn <- struct{}{}
	defer func() { <-s.recvTurn }()
	return s.trailer.Copy()
}

func (s *clientStream) Context() context.Context { return s.streamed }
