package comm

import (
	"context"
	"errors"

	"github.com/gomca/gomca/framework/internal/p2p"
)

// Wildcards for a receive or probe. They never match the messages of collective
// calls.
const (
	AnySource = -1
	AnyTag    = -1
)

// ProcNull is a destination or source with which a call succeeds at once and moves nothing.
// The Status has Source ProcNull and Size 0. It spares the ranks at the edge of a grid a
// special case.
const ProcNull = -2

// Status describes a message by its fields Source, Tag and Size. Size is the length
// that was sent, even if the buffer was shorter. When a receive fails without a
// message, Source is the rank at fault, or AnySource if there is none.
type Status = p2p.Status

var noStatus = Status{Source: AnySource, Tag: AnyTag}

// Send sends buf to a rank, which may be this one, with a tag from 0 to 2^31-1.
// It may wait for the receive. If it returns nil the message is delivered, even if
// this process then exits. If it returns an error the message is not delivered.
func (c *Comm) Send(ctx context.Context, to, tag int, buf []byte) error {
	return c.messages.Send(ctx, to, tag, buf)
}

// Recv waits for the oldest matching message and copies it into buf. If it returns
// the context's error it has taken no message. A time-out, here and in a send, names
// the peer and the tag, so test for it with [errors.Is].
//
// When a rank dies, one receive or probe from [AnySource] returns [ErrPeerGone], with
// Status.Source set. A rank that calls Close causes no such error, unless no other
// rank is left to send.
func (c *Comm) Recv(ctx context.Context, from, tag int, buf []byte) (Status, error) {
	return c.messages.Recv(ctx, from, tag, buf)
}

// Sendrecv makes a Send and a Recv at once, so ranks that all call it cannot block one another. The
// buffers must not overlap. It waits for both and joins their errors, except that a send which
// fails at once is not followed by the receive. The Status is the receive's.
func (c *Comm) Sendrecv(ctx context.Context, to, sendTag int, send []byte, from, recvTag int, recv []byte) (Status, error) {
	sending := c.Isend(ctx, to, sendTag, send)
	_, sent, sendErr := sending.Test()
	if sendErr != nil {
		return noStatus, sendErr
	}
	status, recvErr := c.Recv(ctx, from, recvTag, recv)
	if !sent {
		_, sendErr = sending.Wait()
	}
	return status, errors.Join(sendErr, recvErr)
}

// RecvBytes is Recv into a new buffer of the message's size, up to 16 GiB. Unlike
// a Probe and a Recv, it is safe when other goroutines receive the same messages.
func (c *Comm) RecvBytes(ctx context.Context, from, tag int) ([]byte, Status, error) {
	return c.messages.RecvNew(ctx, from, tag)
}

// Probe waits as Recv does, but leaves the message to be received.
func (c *Comm) Probe(ctx context.Context, from, tag int) (Status, error) {
	return c.messages.Probe(ctx, from, tag)
}

// Iprobe is a Probe that does not wait. It reports whether there is such a message.
func (c *Comm) Iprobe(from, tag int) (Status, bool, error) { return c.messages.Iprobe(from, tag) }

// A Request is a send or receive in progress. Its buffer is lent until Wait.
// The zero Request has ended, with no error and no message.
type Request p2p.Request

// Isend starts a Send and returns at once. The context covers the whole send.
func (c *Comm) Isend(ctx context.Context, to, tag int, buf []byte) Request {
	return Request(c.messages.Isend(ctx, to, tag, buf))
}

// Issend is an Isend that finishes only once a receive has taken the message.
func (c *Comm) Issend(ctx context.Context, to, tag int, buf []byte) Request {
	return Request(c.messages.Issend(ctx, to, tag, buf))
}

// Irecv starts a Recv and returns at once. The context covers the whole receive.
// Receives match in the order in which they were started.
func (c *Comm) Irecv(ctx context.Context, from, tag int, buf []byte) Request {
	return Request(c.messages.Irecv(ctx, from, tag, buf))
}

// Wait waits for the request to end. A second Wait is an error, or for a send may repeat the outcome.
func (r Request) Wait() (Status, error) {
	if o := requestObserver.Load(); o != nil {
		return o.wait(r)
	}
	return p2p.Request(r).Wait()
}

// Test advances the transfers and reports whether the request has ended. If it has, Test
// gives the outcome and spends the request, as Wait does.
func (r Request) Test() (Status, bool, error) { return p2p.Request(r).Test() }

// WaitAny waits for one of the requests to end, zeroes its element, and returns its index
// and outcome. Of several that have ended it takes the one that ended first. It skips zero
// Requests. The index is -1 if all are zero, or if ctx ends first, which cancels no request.
func WaitAny(ctx context.Context, requests []Request) (int, Status, error) {
	if o := requestObserver.Load(); o != nil {
		return o.waitAny(ctx, requests)
	}
	return p2p.WaitAny(ctx, requests)
}

// WaitAll waits for every request, even if some fail, so that all their buffers are
// free when it returns. It joins their errors, and skips zero Requests. It is faster
// than a Wait for each.
func WaitAll(requests ...Request) error {
	if o := requestObserver.Load(); o != nil {
		return o.waitAll(requests)
	}
	return p2p.WaitAll(requests)
}
