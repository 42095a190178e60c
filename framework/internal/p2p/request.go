package p2p

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gomca/gomca/framework/internal/heap"
	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/progress"
)

// Status is documented in package comm.
type Status struct {
	Source, Tag, Size int

	_ struct{}
}

var noStatus = Status{Source: Any, Tag: Any}

type operation uint8

const (
	opReceive    operation = iota
	opReceiveNew           // into a buffer that is allocated when the size is known
	opProbe
	opSend
)

// A request is a send, receive or probe, from its start until it is collected.
// Whoever takes it out of a table or a transfer owns it, and must finish it or put
// it back.
type request struct {
	done       progress.Event
	op         operation
	generation uint32 // advances when a Request is spent; guarded by the pool's lock
	pool       *requestPool
	context    *Context        // nil in a receipt
	ctx        context.Context // nil if it cannot end
	buf        []byte
	hold       *heap.Allocation
	pattern    match.Pattern // the rank and tag that the caller gave
	status     Status
	err        error

	// The context's lock guards these.
	node    match.Node[request]
	order   uint64
	inbound *inbound // the transfer that will finish it
	message *message // a whole message, for the collector to copy out

	outbound *outbound // guarded by the link's receive lock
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

// expired returns the error of the request's context.
func (r *request) expired() error {
	if r.ctx == nil {
		return nil
	}
	return r.ctx.Err()
}

// background is compared with a caller's context, to spare the commonest one a method call.
var background = context.Background()

// cancellable returns ctx, or nil if it can never end.
func cancellable(ctx context.Context) context.Context {
	if ctx == background || ctx.Done() == nil {
		return nil
	}
	return ctx
}

// finish hands the request back to its caller.
func (r *request) finish(err error) {
	if err != nil {
		r.err = err
		if r.context.index == Collectives && r.context.Err() == nil {
			go r.context.Abort(err) // the call has failed, so its other requests must not wait
		}
	}
	if r.hold != nil && r.message == nil {
		r.hold.Release()
		r.hold = nil
	}
	r.context.endpoint.poller.Complete(&r.done)
}

// finishReceive is finish for a receive that has taken a message, or a probe that has found one.
func (r *request) finishReceive(envelope match.Pattern, size int) {
	r.status = Status{Source: envelope.Source(), Tag: envelope.Tag(), Size: size}
	var err error
	if room := r.room(size); room < size && r.op != opProbe {
		err = fmt.Errorf("comm: %w: %d bytes were sent and %d fit; Probe gives the size", ErrTruncated, size, room)
	}
	r.finish(err)
}

// wait returns when the request is finished, which it sees to if its context ends.
// It then copies out the message that a receive may have been given.
func (r *request) wait() {
	if !r.done.Done() {
		if rank := r.pattern.Source(); rank != Any {
			r.context.members[rank].peer.link.Activate()
		}
		poller := r.context.endpoint.poller
		if err := poller.Wait(r.ctx, &r.done); err != nil {
			r.cancel(err)
			_ = poller.Wait(nil, &r.done) //nolint:staticcheck // another goroutine may be just finishing it
		}
	}
	if m := r.message; m != nil {
		heap.Copy(r.buffer(m.size), m.data)
	}
}

func (r *request) activateLink() {
	if rank := r.pattern.Source(); rank != Any {
		r.context.members[rank].peer.link.Activate()
	}
}

// cancel finishes the request with an error, unless it is too late for that.
func (r *request) cancel(cause error) {
	if r.op == opSend {
		r.cancelSend(cause)
	} else {
		r.cancelReceive(cause)
	}
}

// collect waits for a request, and recycles it.
func (r *request) collect() (Status, error) {
	r.wait()
	return r.recycle()
}

func (r *request) recycle() (Status, error) {
	r.pool.mu.Lock()
	status := r.status
	err := r.recycleLocked()
	r.pool.mu.Unlock()
	return status, err
}

// A requestPool keeps requests for reuse, under a lock that their users hold anyway. Each
// context has one. Each peer has one of receipts, the requests of sends that went at once.
type requestPool struct {
	mu      *sync.Mutex
	context *Context // nil for receipts
	spare   []*request
}

const maxSpareRequests = 1024

func (p *requestPool) getLocked() (r *request) {
	n := len(p.spare) - 1
	if n < 0 {
		return p.allocate()
	}
	r, p.spare = p.spare[n], p.spare[:n]
	return r
}

func (p *requestPool) allocate() *request {
	r := &request{pool: p, context: p.context}
	if p.context == nil {
		r.done.Set()
	}
	return r
}

func (c *Context) newRequestLocked(ctx context.Context, op operation, pattern match.Pattern, buf []byte) *request {
	r := c.requests.getLocked()
	r.op, r.ctx, r.pattern, r.buf, r.status = op, ctx, pattern, buf, noStatus
	return r
}

// recycleLocked returns the error of a request that has been waited for.
func (r *request) recycleLocked() (err error) {
	if r.context != nil {
		if r.message != nil {
			r.context.spareMessages.put(r.message)
			r.hold.Release()
			r.message, r.hold = nil, nil
		}
		err = r.err
		r.done, r.ctx, r.buf, r.err = progress.Event{}, nil, nil, nil
	}
	if p := r.pool; len(p.spare) < maxSpareRequests {
		p.spare = append(p.spare, r)
	}
	return err
}

// A Request is a handle on a send or receive in progress. It is spent once it has
// given its outcome.
type Request handle

type handle = struct {
	request    *request
	generation uint32
}

var (
	errSpent      = errors.New("comm: this request has already been waited for")
	errNotRequest = errors.New("comm: this Request did not come from Isend or Irecv")
)

// Finished returns a request that has its outcome already.
func (c *Context) Finished(status Status, err error) Request {
	c.mu.Lock()
	r := c.newRequestLocked(nil, opSend, 0, nil) //nolint:staticcheck // nothing is left to cancel
	r.status, r.err = status, err
	r.done.Set()
	c.mu.Unlock()
	return Request{r, r.generation}
}

// check returns the error for a handle that is of no use.
func (h Request) check() error {
	if h.request == nil {
		return errNotRequest
	}
	h.request.pool.mu.Lock()
	defer h.request.pool.mu.Unlock()
	if h.request.generation != h.generation {
		return errSpent
	}
	return nil
}

// Wait returns the outcome.
func (h Request) Wait() (Status, error) {
	r := h.request
	if r == nil {
		return noStatus, errNotRequest
	}
	r.pool.mu.Lock()
	if r.generation != h.generation {
		r.pool.mu.Unlock()
		return noStatus, errSpent
	}
	r.spendLocked()
	status := r.status
	err := r.recycleLocked()
	r.pool.mu.Unlock()
	return status, err
}

// spendLocked waits for a request, letting go of the pool's lock if that takes any work.
func (r *request) spendLocked() {
	if r.generation++; !r.done.Done() || r.message != nil {
		r.waitUnlocked()
	}
}

func (r *request) waitUnlocked() {
	r.pool.mu.Unlock()
	r.wait()
	r.pool.mu.Lock()
}

// Test polls once, and returns the outcome if there is one.
func (h Request) Test() (Status, bool, error) {
	if err := h.check(); err != nil {
		return noStatus, true, err
	}
	r := h.request
	if !r.done.Done() {
		r.activateLink()
		r.context.endpoint.poller.Poll(&r.done)
	}
	if !r.done.Done() && r.expired() == nil {
		return noStatus, false, nil
	}
	status, err := h.Wait()
	return status, true, err
}

// WaitAll waits for every request that is not zero, and joins their errors.
func WaitAll[R ~handle](requests []R) error {
	var errs []error
	var locked *sync.Mutex
	// Requests tend to finish in order, so a wait for the last one serves for all.
	for i := len(requests) - 1; i >= 0; i-- {
		h := Request(requests[i])
		r := h.request
		if r == nil {
			continue
		}
		if r.pool.mu != locked {
			if locked != nil {
				locked.Unlock()
			}
			locked = r.pool.mu
			locked.Lock()
		}
		err := errSpent
		if r.generation == h.generation {
			r.spendLocked()
			err = r.recycleLocked()
		}
		if err != nil {
			errs = append(errs, err)
		}
	}
	if locked != nil {
		locked.Unlock()
	}
	if errs == nil {
		return nil
	}
	slices.Reverse(errs)
	return errors.Join(errs...)
}
