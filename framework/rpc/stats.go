package rpc

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/stats"
)

// Stats counts the calls of a client or a server that have gone each way.
type Stats struct {
	// ShortCut counts unary calls. HTTP2 counts the other unary calls, and streams.
	ShortCut, HTTP2 uint64

	_ struct{}
}

type counters struct{ shortCut, http2 atomic.Uint64 }

// Stats returns the counts so far.
func (c *counters) Stats() Stats { return Stats{ShortCut: c.shortCut.Load(), HTTP2: c.http2.Load()} }

// statsHandlers is a program's handlers as one, which hides sessions from them.
type statsHandlers []stats.Handler

// hiddenKey marks the context of a session. Its value is a bool, so that the contexts of calls
// which derive from it can take the mark off.
type hiddenKey struct{}

func (all statsHandlers) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	hidden := info.FullMethodName == sessionMethod
	ctx = context.WithValue(ctx, hiddenKey{}, hidden)
	for i := 0; i < len(all) && !hidden; i++ {
		ctx = all[i].TagRPC(ctx, info)
	}
	return ctx
}

func (all statsHandlers) HandleRPC(ctx context.Context, event stats.RPCStats) {
	hidden := ctx.Value(hiddenKey{}) == true
	for i := 0; i < len(all) && !hidden; i++ {
		all[i].HandleRPC(ctx, event)
	}
}

func (all statsHandlers) TagConn(ctx context.Context, info *stats.ConnTagInfo) context.Context {
	for _, h := range all {
		ctx = h.TagConn(ctx, info)
	}
	return ctx
}

func (all statsHandlers) HandleConn(ctx context.Context, event stats.ConnStats) {
	for _, h := range all {
		h.HandleConn(ctx, event)
	}
}

// messagePrefix is what gRPC sends before each message, and counts in its WireLength.
const messagePrefix = 5

func (all statsHandlers) sent(ctx context.Context, client bool, message any, size int) {
	if all != nil {
		all.HandleRPC(ctx, &stats.OutPayload{
			Client: client, Payload: message, Length: size, CompressedLength: size, WireLength: messagePrefix + size, SentTime: time.Now(),
		})
	}
}

func (all statsHandlers) received(ctx context.Context, client bool, message any, size int) {
	if all != nil {
		all.HandleRPC(ctx, &stats.InPayload{
			Client: client, Payload: message, Length: size, CompressedLength: size, WireLength: messagePrefix + size, RecvTime: time.Now(),
		})
	}
}
