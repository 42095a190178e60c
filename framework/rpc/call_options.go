package rpc

import (
	"context"
	"math"
	"reflect"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/gomca/gomca/framework/rpc/internal/frame"
)

// callOptions is what a call's options and context come to.
type callOptions struct {
	request          frame.Call
	codec            encoding.CodecV2
	maxSend, maxRecv int
	waitForReady     bool
}

// read returns an error with a status for an option that cannot be honoured.
func (o *callOptions) read(ctx context.Context, c *ClientConn, method string, opts []grpc.CallOption) error {
	o.request.Method, o.maxSend, o.maxRecv = method, math.MaxInt, c.maxMessage
	o.request.Metadata, _ = metadata.FromOutgoingContext(ctx)
	for _, opt := range opts {
		switch opt := opt.(type) {
		case grpc.StaticMethodCallOption, grpc.EmptyCallOption:
		case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.PeerCallOption, grpc.OnFinishCallOption: // see report
		case grpc.MaxRetryRPCBufferSizeCallOption: // nothing is kept for a retry
		case grpc.FailFastCallOption:
			o.waitForReady = !opt.FailFast
		case grpc.MaxRecvMsgSizeCallOption:
			o.maxRecv = opt.MaxRecvMsgSize
		case grpc.MaxSendMsgSizeCallOption:
			o.maxSend = opt.MaxSendMsgSize
		case grpc.ContentSubtypeCallOption:
			o.request.Codec = opt.ContentSubtype
		case grpc.PerRPCCredsCallOption:
			if err := o.addCredentials(ctx, c, opt.Creds); err != nil {
				return err
			}
		default:
			if !forInterceptors(opt) {
				return status.Errorf(codes.Internal, "rpc: cannot honour the call option %T", opt)
			}
		}
	}
	var err error
	o.codec, err = codecNamed(o.request.Codec)
	return err
}

// forInterceptors reports whether an option embeds the empty one, as those do that mean something
// only to an interceptor.
func forInterceptors(opt grpc.CallOption) bool {
	t := reflect.Indirect(reflect.ValueOf(opt))
	return t.Kind() == reflect.Struct && t.FieldByName("EmptyCallOption").IsValid()
}

func (o *callOptions) addCredentials(ctx context.Context, c *ClientConn, creds credentials.PerRPCCredentials) error {
	if s := c.current.Load(); creds.RequireTransportSecurity() && peerOf(s.control).AuthInfo == nil {
		return status.Error(codes.Unauthenticated, "rpc: the call's credentials need a Unix socket")
	}
	pairs, err := creds.GetRequestMetadata(ctx, c.address)
	if err != nil {
		return status.Errorf(codes.Unauthenticated, "rpc: the call's credentials: %v", err)
	}
	o.request.Metadata = metadata.Join(o.request.Metadata, metadata.New(pairs))
	return nil
}

// setTimeout is called just before the request is sent.
func (o *callOptions) setTimeout(ctx context.Context) {
	if deadline, ok := ctx.Deadline(); ok {
		o.request.Timeout = max(1, time.Until(deadline))
	}
}

// report gives the results of a call that has ended to the options that ask for them.
func (c *call) report(err error) {
	for _, opt := range c.opts {
		switch opt := opt.(type) {
		case grpc.HeaderCallOption:
			*opt.HeaderAddr = c.header
		case grpc.TrailerCallOption:
			*opt.TrailerAddr = c.trailer
		case grpc.PeerCallOption:
			if c.conn != nil {
				*opt.PeerAddr = *c.conn.peer
			}
		case grpc.OnFinishCallOption:
			opt.OnFinish(err)
		}
	}
}
