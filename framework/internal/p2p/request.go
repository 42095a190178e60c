package p2p

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/heap"
	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/progress"
)

// Status is documented in package comm.
type Status struct {
	Source, Tag, Size int

	_ struct{}
}

var (
	noStatus     = Status{Source: Any, Tag: Any}
	nobodyStatus = Status{Source: Nobody, Tag: Any}
)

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
	generation atomic.Uint32 // advances when a Request is spent
	context    *Context
	ctx        context.Context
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

// briefRuns bounds the runs of messages that a waiter handles before it turns to the poller.
const briefRuns = 8

// waitAndLock returns with the context's lock when the request is finished, which it sees to if
// its context ends. It copies out the message that a receive may have been given.
func (r *request) waitAndLock() {
	c := r.context
	if !r.done.Done() {
		r.activateLink()
		for range briefRuns {
			l, h, payload := c.endpoint.mesh.NextBriefly(&r.done)
			if l == nil {
				break
			}
			p := c.endpoint.peers[l.Rank()]
			if !p.isWhole(h, payload) || len(payload) > maxLockedCopy || p.recent.context != c {
				l.PutBack(h, payload)
				l.Unlock()
				break
			}
			c.mu.Lock()
			p.receiveRunLocked(c, h, payload, &r.done)
			l.Unlock()
			if r.done.Done() && r.message == nil {
				return
			}
			c.mu.Unlock()
		}
	}
	r.wait()
	c.mu.Lock()
}

func (r *request) wait() {
	if poller := r.context.endpoint.poller; !r.done.Done() {
		if err := poller.Wait(r.ctx, &r.done); err != nil {
			r.cancel(err)
			_ = poller.Wait(context.Background(), &r.done) // another goroutine may be just finishing it
		}
	}
	if m := r.message; m != nil {
		heap.Copy(r.buffer(m.size), m.data)
	}
}

func (r *request) handle() Request { return Request{request: r, generation: r.generation.Load()} }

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
	r.waitAndLock()
	status := r.status
	err := r.recycleLocked()
	r.context.mu.Unlock()
	return status, err
}

const maxSpareRequests = 1024

func (c *Context) newRequestLocked(ctx context.Context, op operation, pattern match.Pattern, buf []byte) (r *request) {
	if n := len(c.spareRequests) - 1; n >= 0 {
		r, c.spareRequests = c.spareRequests[n], c.spareRequests[:n]
	} else {
		r = &request{context: c}
	}
	r.op, r.ctx, r.pattern, r.buf, r.status = op, ctx, pattern, buf, noStatus
	return r
}

// recycleLocked returns the error of a request that has been waited for.
func (r *request) recycleLocked() error {
	c, err := r.context, r.err
	if r.message != nil {
		c.spareMessages.put(r.message)
		r.hold.Release()
		r.message, r.hold = nil, nil
	}
	r.done, r.ctx, r.buf, r.err = progress.Event{}, nil, nil, nil
	if len(c.spareRequests) < maxSpareRequests {
		c.spareRequests = append(c.spareRequests, r)
	}
	return err
}
