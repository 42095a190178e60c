package p2p

import (
	"context"
	"fmt"

	"github.com/gomca/gomca/framework/internal/element"
	"github.com/gomca/gomca/framework/internal/heap"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/list"
	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/progress"
)

// Status is documented in package comm.
type Status struct {
	Source, Tag, Size int

	_ struct{}
}

var (
	noStatus     = Status{Source: noRank, Tag: noTag}
	nobodyStatus = Status{Source: Nobody, Tag: noTag}
)

type operation uint8

const (
	opReceive    operation = iota
	opReceiveNew           // into a buffer that is allocated when the size is known
	opProbe
	opSend
	opTask
)

var operationTexts = [...]string{opReceive: "receive from", opReceiveNew: "receive from", opProbe: "probe of", opSend: "send to"}

// A request is a send, receive or probe, from its start until it is collected.
type request struct {
	endpoint   *Endpoint // never changes, so a stale Request can still find its monitor
	generation uint64    // advances when a Request is spent
	finishedAt uint64    // the endpoint's count of finished requests, then
	done       progress.Event

	op      operation
	space   *TagSpace
	ctx     context.Context
	pattern match.Pattern // the rank and tag that the caller gave
	buf     []byte
	hold    *heap.Allocation

	status Status
	err    error
	data   *buffer // a whole message, for the collector to copy out

	entry     match.Entry[request]
	contended list.Node[*request]
	inbound   *inbound  // the transfer to which a receive is tied
	outbound  *outbound // the one that will finish a send
}

func (ts *TagSpace) newRequest(ctx context.Context, op operation, rank, tag int, buf []byte) *request {
	e := ts.endpoint
	r := e.requests.get()
	if r.endpoint == nil {
		r.endpoint, r.contended.Item = e, r
	}
	r.op, r.space, r.ctx, r.pattern, r.buf, r.status = op, ts, ctx, match.NewPattern(rank, tag), buf, noStatus
	r.hold = e.heap.Hold(buf)
	return r
}

// finished returns a request that has its outcome already.
func (ts *TagSpace) finished(status Status, err error) *request {
	r := ts.newRequest(context.Background(), opSend, noRank, noTag, nil)
	r.status = status
	r.finish(err)
	return r
}

// maxNewBuffer is the longest message for which a receive allocates.
const maxNewBuffer = 16 << 30

// room returns how much of a message a receive takes.
func (r *request) room(size int) int {
	if r.op == opReceiveNew && size <= maxNewBuffer {
		return size
	}
	return min(size, len(r.buf))
}

// buffer returns where a receive puts a message.
func (r *request) buffer(size int) []byte {
	n := r.room(size)
	if r.op == opReceiveNew && (len(r.buf) != n || r.buf == nil) {
		r.buf = make([]byte, n)
	}
	return r.buf[:n]
}

// finish hands a request that is in no table back to its caller. A failure in a collective call
// breaks that tag space, so that the call's other requests do not wait.
func (r *request) finish(err error) {
	e := r.endpoint
	if r.hold != nil && r.data == nil {
		r.hold.Release()
		r.hold = nil
	}
	e.finished++
	r.finishedAt = e.finished
	e.poller.Complete(&r.done)
	if err == nil {
		return
	}
	r.err = r.space.explainTimeout(err, r.op, r.pattern.Source(), r.pattern.Tag())
	if r.space.index == Collectives {
		r.space.Break(err)
	}
}

// explainTimeout says which of the program's requests has missed a deadline: a Start, or a message by its peer and tag.
func (ts *TagSpace) explainTimeout(err error, op operation, rank, tag int) error {
	if err != context.DeadlineExceeded || ts.index != Messages { //nolint:errorlint // one that is wrapped has been explained
		return err
	}
	if op == opTask {
		return fmt.Errorf("comm: Start: %w", err)
	}
	return fmt.Errorf("comm: %s %s with %s: %w", operationTexts[op], numbered("rank", rank), numbered("tag", tag), err)
}

// finishReceive is finish for a receive that has taken a message, or a probe that has found one.
func (r *request) finishReceive(envelope match.Pattern, size int) {
	r.status = Status{Source: envelope.Source(), Tag: envelope.Tag(), Size: size}
	var err error
	if size > len(r.buf) && r.op != opProbe && r.room(size) < size {
		err = fmt.Errorf("comm: %w: %d bytes were sent and %d fit; Probe gives the size", ErrTruncated, size, r.room(size))
	}
	r.finish(err)
}

// maxInsideCopy is the longest message that is copied out of a buffer inside the monitor.
const maxInsideCopy = 32 << 10

// wait returns when the request is finished, which it sees to if its context ends, and its buffer has
// its message. It may leave the monitor.
func (r *request) wait() {
	poller := r.endpoint.poller
	if !r.done.Done() {
		r.expect()
		if err := poller.Await(r.ctx, &r.done); err != nil {
			r.cancel(err)
			_ = poller.Await(context.Background(), &r.done) // in case it was too late for that
		}
	}
	if r.data == nil {
		return
	}
	if message := r.data.bytes; len(message) <= maxInsideCopy {
		copy(r.buffer(len(message)), message)
	} else {
		poller.Outside(func() { element.Copy(r.buffer(len(message)), message) })
	}
	r.endpoint.buffers.put(r.data)
	r.hold.Release()
	r.data, r.hold = nil, nil
}

// expect has the link polled on which the request's outcome will come, if that is known.
func (r *request) expect() {
	if rank := r.pattern.Source(); rank != Any {
		r.space.group.members[rank].peer.link.Expect()
	}
}

// cancel finishes the request with an error, unless it is too late for that. It may leave the monitor.
//
// It first waits out any copy that is in its way. For a send, that is a copy from its own buffer. For a
// receive that has bytes in its buffer, it is any copy on the link, since saving them needs the link: an
// empty Use returns when the link is free. The request may finish meanwhile, so its state is read only
// afterwards.
func (r *request) cancel(cause error) {
	for r.outbound != nil && r.outbound.copying {
		r.outbound.peer.link.Drain()
	}
	if in := r.inbound; in != nil && in.place == inReceive {
		_ = in.message.peer.link.Use(func(*link.Direct, error) error { return nil })
	}
	switch {
	case r.outbound != nil:
		r.outbound.abandon(cause)
	case r.inbound != nil:
		r.inbound.giveBack(cause)
	case r.entry.Filed():
		r.space.failReceive(r, noRank, cause)
		r.space.settle()
	}
}

// collect waits for a request, and recycles it.
func (r *request) collect() (Status, error) {
	r.wait()
	status, err := r.status, r.err
	r.done, r.space, r.ctx, r.buf, r.err = progress.Event{}, nil, nil, nil, nil
	r.endpoint.requests.put(r)
	return status, err
}
