package p2p

import (
	"context"
	"errors"
	"runtime"
	"slices"

	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/progress"
)

// A Request is a handle on a send or receive in progress. It is spent once it has given its outcome.
// A send that was finished when it started has no state behind it: its outcome is in the handle.
type Request handle

// A handle has four fields at most, so that the compiler keeps one in registers.
type handle = struct {
	request *request
	// With a request, serial is that request's generation. Without one it is the endpoint's count of
	// finished requests, which is never 0, and the other two are the send's Status.
	serial   uint64
	envelope match.Pattern
	size     int
}

var (
	errSpent   = errors.New("comm: this request has already been waited for")
	errTwoJobs = errors.New("comm: WaitAny has requests of two jobs")
)

func (r *request) handle() Request { return Request{request: r, serial: r.generation} }

// pending returns the request, unless Wait would return at once or cancel it.
func (h Request) pending() *request {
	if r := h.request; r != nil && r.generation == h.serial && !r.done.Done() && r.ctx.Err() == nil {
		return r
	}
	return nil
}

// spend is Wait inside the monitor.
func (h Request) spend() (Status, error) {
	switch r := h.request; {
	case r == nil && h.serial != 0:
		return Status{Source: h.envelope.Source(), Tag: h.envelope.Tag(), Size: h.size}, nil
	case r == nil:
		return noStatus, nil
	case r.generation != h.serial:
		return noStatus, errSpent
	default:
		r.generation++
		return r.collect()
	}
}

// Wait returns the outcome.
func (h Request) Wait() (status Status, err error) {
	if h.request == nil {
		return h.spend()
	}
	h.request.endpoint.poller.Do(func() { status, err = h.spend() })
	return status, err
}

// Test polls, and returns the outcome if there is one.
func (h Request) Test() (status Status, done bool, err error) {
	if h.request == nil {
		status, err = h.spend()
		return status, true, err
	}
	poller := h.request.endpoint.poller
	poller.Do(func() {
		if r := h.pending(); r != nil && r.op == opTask {
			poller.Outside(runtime.Gosched)
		}
		if r := h.pending(); r != nil {
			r.expect()
			poller.Poll(&r.done)
		}
		status, done = noStatus, h.pending() == nil
		if done {
			status, err = h.spend()
		}
	})
	return status, done, err
}

// WaitAll waits for every request that is not zero, and joins their errors. Requests tend to finish in
// order, so it begins with the last, whose wait then serves for all.
func WaitAll[R ~handle](requests []R) error {
	var errs []error
	for i := len(requests) - 1; i >= 0; {
		last := Request(requests[i]).request
		if last == nil {
			i--
			continue
		}
		last.endpoint.poller.Do(func() { // for as long as the requests are of one job
			for ; i >= 0; i-- {
				h := Request(requests[i])
				if h.request == nil {
					continue
				}
				if h.request.endpoint != last.endpoint {
					return
				}
				if _, err := h.spend(); err != nil {
					errs = append(errs, err)
				}
			}
		})
	}
	slices.Reverse(errs)
	return errors.Join(errs...)
}

// WaitAny ends the request that finished first, zeroes its element and returns its index. It returns
// -1 if all are zero or ctx ends first.
func WaitAny[R ~handle](ctx context.Context, requests []R) (index int, status Status, err error) {
	var e *Endpoint
	for i := range requests {
		switch r := Request(requests[i]).request; {
		case r == nil:
		case e == nil:
			e = r.endpoint
		case e != r.endpoint:
			return -1, noStatus, errTwoJobs
		}
	}
	take := func() {
		index, status = firstFinished(requests), noStatus
		for index < 0 && e != nil && err == nil {
			err = awaitAny(ctx, e, requests)
			index = firstFinished(requests)
		}
		if index >= 0 {
			status, err = Request(requests[index]).spend()
			requests[index] = R{}
		}
	}
	if e == nil {
		take()
	} else {
		e.poller.Do(take)
	}
	return index, status, err
}

// firstFinished returns the index of a request that is not pending, or -1. Of those that have finished
// it takes the earliest, so that none is starved.
func firstFinished[R ~handle](requests []R) (index int) {
	index = -1
	var earliest uint64
	for i := range requests {
		h := Request(requests[i])
		at := h.serial
		switch r := h.request; {
		case r == nil && h.serial != 0:
		case r == nil || h.pending() != nil:
			continue
		case r.generation != h.serial || !r.done.Done():
			return i
		default:
			at = r.finishedAt
		}
		if index < 0 || at < earliest {
			index, earliest = i, at
		}
	}
	return index
}

// awaitAny returns when one of the requests, which are all zero or pending, is no longer so. It chains one
// event to all of theirs, and waits for that. A request also stops being pending when its own context
// ends, which completes no event, so each context other than ctx gets a callback that does.
func awaitAny[R ~handle](ctx context.Context, e *Endpoint, requests []R) error {
	// A spare request lends its event, so that nothing is allocated. Its generation tells a late
	// callback that the event is no longer ours.
	holder := e.requests.get()
	generation, watched := holder.generation, ctx.Done()
	for i := range requests {
		r := Request(requests[i]).request
		if r == nil {
			continue
		}
		r.done.Also = &holder.done
		if done := r.ctx.Done(); done != nil && done != watched {
			watched = done
			defer context.AfterFunc(r.ctx, func() {
				e.poller.Do(func() {
					if holder.generation == generation {
						e.poller.Complete(&holder.done)
					}
				})
			})()
		}
		r.expect()
	}
	err := e.poller.Await(ctx, &holder.done)
	for i := range requests {
		if r := Request(requests[i]).request; r != nil && r.done.Also == &holder.done {
			r.done.Also = nil
		}
	}
	holder.generation++
	holder.done = progress.Event{}
	e.requests.put(holder)
	return err
}
