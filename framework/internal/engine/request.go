package engine

import (
	"context"
	"errors"

	"github.com/gomca/gomca/framework/transport"
)

// Status describes a message.
type Status struct{ Source, Tag, Size int }

var noStatus = Status{Source: Any, Tag: Any}

type stage uint8

const (
	finished stage = iota

	// A send.
	held
	queued
	streaming
	offered
	granted    // queued again, for its pieces
	helping    // copying its share into the receiver's buffer
	committing // only its frameDone has yet to go

	// A receive or a probe.
	posted
	probing
	filling  // the pieces that arrive are its own
	accepted // it has an offer, and awaits the sender
	pulling  // copying from the sender's buffer

	// A Put, Get or Attach.
	connecting
	opening  // it has asked for a lease
	copying  // under a lease
	putting  // its pieces go out
	awaiting // the owner's outcome
	serving  // the owner's side of a Get by frames
)

// A request is a send, receive or probe from its start until it is waited for.
type request struct {
	stage      stage
	sleeping   bool
	attended   bool   // its caller waits for it from the start
	generation uint64 // advances at Wait, so that a second one is caught
	status     Status
	err        error

	peer *peer // nil while a receive is for any source
	tag  int
	buf  []byte
	ctx  context.Context // nil if it cannot be cancelled

	link  link[request] // in the list that its stage implies
	queue *queue        // where it is posted
	order uint64        // among posted receives
	cost  int           // credit that it has taken

	// The bytes from offset to end are yet to be moved by this side, of length in all.
	offset, end, length int

	id       uint64 // of its offer; 0 if there is none
	latch    latch
	remote   transport.Region
	exported transport.Region

	access access
	view   *View   // for Attach to fill in
	grown  *[]byte // for a receive that allocates its buffer

	heldLink, tagLink link[request]
	sleepLink         link[request]
	wake              chan struct{}
}

// cancellable returns ctx, or nil if it can never end.
func cancellable(ctx context.Context) context.Context {
	if ctx.Done() == nil {
		return nil
	}
	return ctx
}

// expired returns the error of the request's context.
func (r *request) expired() error {
	if r.ctx == nil {
		return nil
	}
	return r.ctx.Err()
}

// newRequest returns a request that is finished until it is given a stage.
func (e *Engine) newRequest(ctx context.Context, p *peer, tag int, buf []byte) *request {
	r := e.spare.request()
	r.ctx, r.peer, r.tag, r.buf = ctx, p, tag, buf
	r.status, r.attended = noStatus, false
	return r
}

// finish ends a request, wherever it is, and wakes its waiter.
func (e *Engine) finish(r *request, err error) {
	if r.queue != nil {
		e.matches.unpost(r)
	}
	r.link.unlink()
	switch {
	case r.stage == serving:
		r.peer.serving.remove(r.id)
	case r.stage >= connecting:
		e.returnLoan(r)
		r.peer.accesses.remove(r.id)
		r.id, r.view = 0, nil
	case r.id != 0:
		e.forgetOffer(r)
	}
	r.grown = nil
	if r.heldLink.in != nil {
		r.peer.unhold(r)
	}
	r.stage, r.err, r.buf, r.ctx = finished, err, nil, nil
	if r.sleeping {
		e.poller.rouse(r)
	}
}

// received finishes a receive whose bytes are in place.
func (e *Engine) received(r *request, by path) {
	r.peer.countReceived(r.status.Size, by)
	var err error
	if r.status.Size > len(r.buf) {
		err = truncated(r.status.Size, len(r.buf))
	}
	e.finish(r, err)
}

// sent finishes a send that will be delivered.
func (e *Engine) sent(r *request, by path) {
	r.peer.countSent(len(r.buf), by)
	e.finish(r, nil)
}

// collect waits for a request and recycles it.
func (e *Engine) collect(r *request) (Status, error) {
	if r.stage != finished {
		e.await(r)
	}
	status, err := r.status, r.err
	e.spare.recycleRequest(r)
	return status, err
}

// A Request is a send or receive in progress.
type Request ticket

type ticket = struct {
	engine     *Engine
	request    *request
	generation uint64
}

func (e *Engine) handle(r *request) Request { return Request{e, r, r.generation} }

// failed returns a request that was refused at the start.
func (e *Engine) failed(err error) Request {
	r := newRequest()
	r.status, r.err = noStatus, err
	return e.handle(r)
}

// Wait returns the outcome, once.
func (h Request) Wait() (Status, error) {
	e, r := h.engine, h.request
	if e == nil {
		return noStatus, errNotRequest
	}
	e.mu.Lock()
	if r.generation != h.generation {
		e.mu.Unlock()
		return noStatus, errWaited
	}
	e.burst.end()
	if r.generation++; r.stage != finished {
		e.settle(r)
	}
	status, err := r.status, r.err
	e.spare.recycleRequest(r)
	e.mu.Unlock()
	return status, err
}

// WaitAll waits for every request and joins their errors. It takes the lock once
// for each run of requests of one engine.
func WaitAll[R ~ticket](requests []R) error {
	var errs []error
	for len(requests) > 0 {
		e := Request(requests[0]).engine
		if e == nil {
			errs, requests = append(errs, errNotRequest), requests[1:]
			continue
		}
		e.mu.Lock()
		e.burst.end()
		for wanted := false; len(requests) > 0 && !wanted; requests, wanted = requests[1:], e.mu.Wanted() {
			h := Request(requests[0])
			if h.engine != e {
				break
			}
			r, err := h.request, errWaited
			if r.generation == h.generation {
				if r.generation++; r.stage != finished {
					e.settle(r)
				}
				err = r.err
				e.spare.recycleRequest(r)
			}
			if err != nil {
				errs = append(errs, err)
			}
		}
		e.mu.Unlock()
	}
	return errors.Join(errs...)
}

// settle returns when a request is finished.
func (e *Engine) settle(r *request) {
	if r.stage == posted {
		e.watchPosted(r)
	}
	if r.stage != finished {
		e.await(r)
	}
}

// abandon stops a request for a cause of our own. One that is past its commit
// point succeeds instead.
func (e *Engine) abandon(r *request, cause error) {
	p := r.peer
	switch r.stage {
	case finished:
		return
	case held, queued, streaming, offered, granted, helping, committing:
		e.abandonSend(r, cause)
		return
	case connecting, opening, copying, putting, awaiting, serving:
		e.abandonAccess(r, cause)
		return
	case filling:
		p.stream.request, p.stream.dst = nil, nil
		fallthrough
	case accepted, pulling:
		if r.id != 0 {
			e.control(p, header(frameRefuse, 0, r.id), e.body().text(cause.Error()))
		}
		if r.written() {
			// The buffer cannot go back to its caller until the sender answers.
			r.link.unlink()
			r.stage, r.err = accepted, cause
			return
		}
	case posted, probing:
	}
	e.finish(r, cause)
}

// pending lists the requests that are not finished.
func (e *Engine) pending() []*request {
	all := e.probes.appendTo(e.matches.appendPosted(nil))
	for _, p := range e.poller.known {
		all = p.appendPending(all)
	}
	return all
}
