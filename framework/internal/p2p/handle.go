package p2p

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
)

// A Request is a handle on a send or receive in progress. It is spent once it has
// given its outcome.
type Request handle

type handle = struct {
	request    *request
	receipt    *receipt // in place of the request, for a send that went at once
	generation uint32
}

var (
	errSpent      = errors.New("comm: this request has already been waited for")
	errNotRequest = errors.New("comm: this Request did not come from Isend or Irecv")
)

// A receipt is all that is left of a send that has succeeded.
type receipt struct {
	spent  atomic.Uint32 // equals issued unless a Request is yet to be waited for
	issued uint32
	status Status
	next   *receipt
}

// A receiptRing hands out receipts in turn. Spending one needs no lock.
type receiptRing struct {
	latest *receipt
	size   int
}

func (ring *receiptRing) issue(status Status) Request {
	if ring.latest == nil || ring.latest.next.spent.Load() != ring.latest.next.issued {
		ring.makeRoom()
	}
	r := ring.latest.next
	ring.latest, r.status = r, status
	r.issued++
	return Request{receipt: r, generation: r.issued}
}

// makeRoom puts a new receipt next. In a ring that is full, it replaces the one in use.
func (ring *receiptRing) makeRoom() {
	r := &receipt{}
	switch {
	case ring.latest == nil:
		ring.latest = r
	case ring.size < maxSpareRequests:
		r.next = ring.latest.next
		ring.size++
	default:
		r.next = ring.latest.next.next
	}
	ring.latest.next = r
}

func (r *receipt) spend(generation uint32) bool {
	return r.spent.CompareAndSwap(generation-1, generation)
}

// finished returns a request that has its outcome already.
func (c *Context) finished(status Status, err error) Request {
	c.mu.Lock()
	r := c.newRequestLocked(context.Background(), opSend, 0, nil)
	r.status, r.err = status, err
	r.done.Set()
	c.mu.Unlock()
	return r.handle()
}

// pending returns the request, unless Wait would return at once or cancel it.
func (h Request) pending() *request {
	if r := h.request; r != nil && r.generation.Load() == h.generation && !r.done.Done() && r.ctx.Err() == nil {
		return r
	}
	return nil
}

// Wait returns the outcome.
func (h Request) Wait() (Status, error) {
	if h.receipt != nil {
		status := h.receipt.status
		if !h.receipt.spend(h.generation) {
			return noStatus, errSpent
		}
		return status, nil
	}
	r := h.request
	if r == nil {
		return noStatus, errNotRequest
	}
	if !r.generation.CompareAndSwap(h.generation, h.generation+1) {
		return noStatus, errSpent
	}
	return r.collect()
}

// Test polls once, and returns the outcome if there is one.
func (h Request) Test() (Status, bool, error) {
	if r := h.pending(); r != nil {
		r.activateLink()
		r.context.endpoint.poller.Poll(&r.done)
		if !r.done.Done() {
			return noStatus, false, nil
		}
	}
	status, err := h.Wait()
	return status, true, err
}

// WaitAll waits for every request that is not zero, and joins their errors.
func WaitAll[R ~handle](requests []R) error {
	var errs []error
	var locked *Context
	// Requests tend to finish in order, so a wait for the last one serves for all.
	for i := len(requests) - 1; i >= 0; i-- {
		h := Request(requests[i])
		r := h.request
		if r == nil {
			if h.receipt != nil && !h.receipt.spend(h.generation) {
				errs = append(errs, errSpent)
			}
			continue
		}
		if !r.generation.CompareAndSwap(h.generation, h.generation+1) {
			errs = append(errs, errSpent)
			continue
		}
		if r.context != locked || !r.done.Done() || r.message != nil {
			if locked != nil {
				locked.mu.Unlock()
			}
			r.waitAndLock()
			locked = r.context
		}
		if err := r.recycleLocked(); err != nil {
			errs = append(errs, err)
		}
	}
	if locked != nil {
		locked.mu.Unlock()
	}
	if errs == nil {
		return nil
	}
	slices.Reverse(errs)
	return errors.Join(errs...)
}
