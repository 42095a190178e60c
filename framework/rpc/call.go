package rpc

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/gomca/gomca/framework/rpc/internal/frame"
)

// A call is the client's state of one call, unary or not.
type call struct {
	callOptions
	ctx    context.Context
	client *ClientConn
	opts   []grpc.CallOption
	conn   *clientConnection

	// The receiver's.
	header, trailer metadata.MD
	answered        bool // a frame has arrived
	ended           bool // the server has said that it is not running the call
	refused         bool // and never was
	reusable        bool // or has ended it, and has read all of it
}

var (
	errRefused     = status.Error(codes.Unavailable, "rpc: the server is stopping")
	errNotOneReply = status.Error(codes.Internal, "rpc: the server did not send exactly one reply")
)

// next returns the server's next message, or nil after its header. At the end of the call it returns
// [io.EOF], or an error with a status.
func (c *call) next() (mem.Buffer, error) {
	h, err := c.conn.in.Next()
	first := !c.answered
	c.answered = err == nil || !first
	switch {
	case err != nil:
	case h.Kind == frame.KindMessage:
		var data mem.Buffer
		if data, err = c.conn.in.Message(h, c.maxRecv); err == nil {
			return data, nil
		}
	case h.Kind == frame.KindHeader && first:
		if c.header, err = c.conn.in.Header(h); err == nil {
			return nil, nil
		}
	case h.Kind == frame.KindStatus:
		var end frame.Status
		if end, err = c.conn.in.Status(h); err != nil {
			break
		}
		if c.ended, c.reusable, c.trailer = true, h.Flags&frame.Last != 0, end.Trailer; end.Status == nil {
			return nil, io.EOF
		}
		return nil, end.Status.Err()
	case h.Kind == frame.KindRefusal && first:
		c.ended, c.refused = true, true
		c.conn.session.retire()
		return nil, errRefused
	default:
		err = frame.ErrCorrupt
	}
	return nil, c.explain(err)
}

func (c *call) expired() bool {
	deadline, timed := c.ctx.Deadline()
	return timed && !time.Now().Before(deadline)
}

// mayRun reports whether the handler needs cancelling. After the deadline it does not, and should
// see that as the cause.
func (c *call) mayRun() bool { return !c.ended && !c.expired() }

// explain gives a status to an error of the connection.
func (c *call) explain(err error) error {
	_, hasStatus := status.FromError(err)
	switch {
	case hasStatus:
		return err
	case c.ctx.Err() != nil:
		return status.FromContextError(c.ctx.Err()).Err()
	case c.expired(): // the server's timer has fired before ours
		return status.FromContextError(context.DeadlineExceeded).Err()
	case c.client.ctx.Err() != nil:
		return errClientClosed
	case errors.Is(err, frame.ErrCorrupt):
		return status.Errorf(codes.Internal, "rpc: %v", err)
	}
	return status.Errorf(codes.Unavailable, "rpc: the connection to the server has ended: %v", err)
}

// receiveOnly reads the rest of a call that has one reply.
func (c *call) receiveOnly(reply any) error {
	for received := false; ; {
		data, err := c.next()
		switch {
		case err == io.EOF && received: //nolint:errorlint // it comes unwrapped
			return nil
		case err == io.EOF, received && data != nil: //nolint:errorlint // the same
			return errNotOneReply
		case err != nil:
			return err
		case data != nil:
			if err := frame.Decode(c.codec, data, reply); err != nil {
				return err
			}
			received = true
		}
	}
}

func (c *ClientConn) invoke(ctx context.Context, method string, request, reply any, _ *grpc.ClientConn, opts ...grpc.CallOption) error {
	k := call{ctx: ctx, client: c, opts: opts}
	err := k.invoke(method, request, reply)
	k.report(err)
	return err
}

func (c *call) invoke(method string, request, reply any) error {
	if err := c.read(c.ctx, c.client, method, c.opts); err != nil {
		return err
	}
	data, err := frame.Encode(c.codec, request, c.maxSend)
	if err != nil {
		return err
	}
	defer data.Free()
	for tries := 1; ; tries++ {
		if err := c.ctx.Err(); err != nil {
			return status.FromContextError(err).Err()
		}
		if c.conn, err = c.client.connection(c.ctx, c.waitForReady); err != nil {
			return err
		}
		unstarted, err := c.exchange(data, reply)
		if !unstarted || tries == maxTries {
			return err
		}
		c.conn.session.retire()
		c.answered, c.ended, c.refused = false, false, false
	}
}

// exchange makes a unary call on c.conn and gives that up. It reports whether the server has certainly
// not started the call, and will not.
func (c *call) exchange(request mem.BufferSlice, reply any) (unstarted bool, err error) {
	conn := c.conn
	c.setTimeout(c.ctx)
	if err := conn.out.Call(0, &c.request); err != nil {
		conn.release()
		return false, err
	}
	stop := func() bool { return true }
	if c.ctx.Done() != nil {
		stop = context.AfterFunc(c.ctx, func() { _ = conn.Close() })
	}
	conn.out.Message(frame.Last, request)
	// A server that hangs up in the middle of a request may have said why.
	cutShort := conn.out.Flush() != nil
	err = c.receiveOnly(reply)
	if stop() && c.reusable {
		conn.release()
	} else {
		conn.abandon(c.mayRun())
	}
	return c.refused || cutShort && !c.answered && status.Code(err) == codes.Unavailable, err
}
