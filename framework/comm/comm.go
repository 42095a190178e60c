package comm

import (
	"context"

	"github.com/gomca/gomca/framework/internal/collective"
	"github.com/gomca/gomca/framework/internal/engine"
)

// Wildcards for a receive or probe. They never match the messages of collective
// calls.
const (
	AnySource = -1
	AnyTag    = -1
)

// A Comm is this process's part in a job.
type Comm struct {
	engine      *engine.Engine
	stopDumping func()
	stopNoting  func()
	group       *collective.Group
}

// Status describes a message. Where a receive fails without having matched one,
// Source is the rank at fault, or AnySource if there is none.
type Status struct {
	Source, Tag int
	// Size is the length that was sent, even if the buffer was shorter.
	Size int

	_ struct{}
}

func status(s engine.Status, err error) (Status, error) {
	return Status{Source: s.Source, Tag: s.Tag, Size: s.Size}, err
}

// Rank returns this process's number, from 0 to Size()-1.
func (c *Comm) Rank() int { return c.engine.Rank() }

// Size returns the number of ranks in the job, living or not.
func (c *Comm) Size() int { return c.engine.Size() }

// Send sends buf to a rank, which may be this one, with a tag from 0 to 2^31-1.
// It may wait for the receive. If it returns nil the message is delivered, even
// if this process then exits; over a network, that takes a [Comm.Close] first.
func (c *Comm) Send(ctx context.Context, to, tag int, buf []byte) error {
	return c.engine.Send(ctx, to, tag, buf)
}

// Recv waits for the oldest matching message and copies it into buf.
//
// Each death fails one receive or probe for [AnySource], with Status.Source set.
// A rank that calls Close fails none, until every other rank has gone.
func (c *Comm) Recv(ctx context.Context, from, tag int, buf []byte) (Status, error) {
	return status(c.engine.Recv(ctx, from, tag, buf))
}

// RecvBytes is Recv into a new buffer of the message's size, up to 16 GiB. Unlike
// a Probe and a Recv, it is safe when other goroutines receive the same messages.
func (c *Comm) RecvBytes(ctx context.Context, from, tag int) ([]byte, Status, error) {
	buf, s, err := c.engine.RecvBytes(ctx, from, tag)
	st, err := status(s, err)
	return buf, st, err
}

// Probe waits as Recv does, but leaves the message to be received.
func (c *Comm) Probe(ctx context.Context, from, tag int) (Status, error) {
	return status(c.engine.Probe(ctx, from, tag))
}

// A Request is a send or receive in progress. Its buffer is lent until Wait.
type Request engine.Request

// Isend starts a Send and returns at once. The context covers the whole send.
func (c *Comm) Isend(ctx context.Context, to, tag int, buf []byte) Request {
	return Request(c.engine.Isend(ctx, to, tag, buf))
}

// Irecv starts a Recv and returns at once. The context covers the whole receive.
// Receives match in the order in which they were started.
func (c *Comm) Irecv(ctx context.Context, from, tag int, buf []byte) Request {
	return Request(c.engine.Irecv(ctx, from, tag, buf))
}

// Wait waits for the request to end. A second Wait is an error.
func (r Request) Wait() (Status, error) { return status(engine.Request(r).Wait()) }

// WaitAll waits for every request, even if some fail, so that all their buffers
// are free when it returns. It joins their errors. It is faster than a Wait for each.
func WaitAll(requests ...Request) error { return engine.WaitAll(requests) }

// Alloc returns size zeroed bytes, aligned to 64, that ranks on this host can
// map. They stay valid until [Comm.Free], whoever closes or dies. The collector
// does not scan them, so they must not hold Go pointers.
func (c *Comm) Alloc(size int) ([]byte, error) { return c.engine.Alloc(size) }

// Free gives back a slice from Alloc, before or after Close. It refuses one that
// a call of this rank still uses. It closes the windows over it, and never waits
// for a peer: the memory is reused only when the last one has left it.
func (c *Comm) Free(buf []byte) error { return c.engine.Free(buf) }

// Close leaves the job. Pending calls fail with [ErrClosed], and messages already
// sent are delivered. It does not wait for other ranks to finish. A second Close
// does nothing.
func (c *Comm) Close() error {
	c.stopNoting()
	defer c.stopDumping()
	return c.engine.Close()
}
