package comm

import (
	"context"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/internal/p2p"
)

// These are the observed forms of the calls that are so short that even an unused defer would show.

// A messenger is a communicator's [p2p.TagSpace], or that under observation.
type messenger interface {
	Send(ctx context.Context, to, tag int, buf []byte) error
	Recv(ctx context.Context, from, tag int, buf []byte) (Status, error)
	RecvNew(ctx context.Context, from, tag int) ([]byte, Status, error)
	Probe(ctx context.Context, from, tag int) (Status, error)
	Iprobe(from, tag int) (Status, bool, error)
	Isend(ctx context.Context, to, tag int, buf []byte) p2p.Request
	Issend(ctx context.Context, to, tag int, buf []byte) p2p.Request
	Irecv(ctx context.Context, from, tag int, buf []byte) p2p.Request
}

type observedMessenger struct {
	messenger
	comm *Comm
}

func (m observedMessenger) Send(ctx context.Context, to, tag int, buf []byte) error {
	defer m.comm.beginMessage("Send", sendCall, to, tag, len(buf)).end()
	return m.messenger.Send(ctx, to, tag, buf)
}

func (m observedMessenger) Recv(ctx context.Context, from, tag int, buf []byte) (Status, error) {
	defer m.comm.beginMessage("Recv", receiveCall, from, tag, len(buf)).end()
	return m.messenger.Recv(ctx, from, tag, buf)
}

func (m observedMessenger) RecvNew(ctx context.Context, from, tag int) ([]byte, Status, error) {
	defer m.comm.beginMessage("RecvBytes", receiveCall, from, tag, 0).end()
	return m.messenger.RecvNew(ctx, from, tag)
}

func (m observedMessenger) Probe(ctx context.Context, from, tag int) (Status, error) {
	defer m.comm.beginMessage("Probe", receiveCall, from, tag, 0).end()
	return m.messenger.Probe(ctx, from, tag)
}

func (m observedMessenger) Isend(ctx context.Context, to, tag int, buf []byte) p2p.Request {
	defer m.comm.beginMessage("Isend", requestCall, to, tag, len(buf)).end()
	return m.messenger.Isend(ctx, to, tag, buf)
}

func (m observedMessenger) Issend(ctx context.Context, to, tag int, buf []byte) p2p.Request {
	defer m.comm.beginMessage("Issend", requestCall, to, tag, len(buf)).end()
	return m.messenger.Issend(ctx, to, tag, buf)
}

func (m observedMessenger) Irecv(ctx context.Context, from, tag int, buf []byte) p2p.Request {
	defer m.comm.beginMessage("Irecv", requestCall, from, tag, len(buf)).end()
	return m.messenger.Irecv(ctx, from, tag, buf)
}

func (o *observer) wait(r Request) (Status, error) {
	defer o.beginWait("Wait", waitAllCall, r).end()
	return p2p.Request(r).Wait()
}

func (o *observer) waitAll(requests []Request) error {
	defer o.beginWait("WaitAll", waitAllCall, requests...).end()
	return p2p.WaitAll(requests)
}

func (o *observer) waitAny(ctx context.Context, requests []Request) (int, Status, error) {
	defer o.beginWait("WaitAny", waitAnyCall, requests...).end()
	return p2p.WaitAny(ctx, requests)
}

// runStartName is the full name of runStart, by which a call finds that a Start's function is making it.
var runStartName = packagePath + ".(*observer).runStart"

func (o *observer) runStart(ctx context.Context, c *Comm, f func(context.Context, *Comm) error) error {
	o.starts.Add(1)
	defer o.starts.Add(-1)
	return f(ctx, c)
}

func (c *Comm) runObserved(ctx context.Context, call *coll.Call) error {
	defer c.beginCollective(call.Kind.String(), max(len(call.Send), len(call.Recv))).end()
	return c.group.Run(ctx, call)
}
