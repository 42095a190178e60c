package topic

import (
	"context"
	"fmt"

	"github.com/gomca/gomca/framework/shm"
)

// Send publishes a copy of b. It waits for memory as [Publisher.Loan] does.
func (p *Publisher) Send(ctx context.Context, b []byte) error {
	p.monitor.mu.Lock()
	defer p.monitor.mu.Unlock()
	e, err := p.allocateLocked(ctx, len(b))
	if err != nil {
		return wrap("send", p.address, err)
	}
	shm.Copy(p.arena.bytes(e), b)
	p.publishLocked(e)
	return nil
}

// A Loan is shared memory in which to build a message. It must end with Publish or Discard.
type Loan struct {
	publisher *Publisher
	bytes     []byte
	extent    extent
	id        loanID
}

// Loan lends size bytes, which are aligned to 64 and not zeroed. Several loans may be open at a time,
// and messages are numbered in the order in which they are published.
//
// If the memory is full, Loan waits for subscribers until ctx ends, and the error then names them. Later
// calls of Loan and Send wait behind it, however little they need. A publisher with [WithDepth] does not
// wait: it fails at once if held messages or loans are in the way. Both errors match [ErrFull].
func (p *Publisher) Loan(ctx context.Context, size int) (Loan, error) {
	p.monitor.mu.Lock()
	defer p.monitor.mu.Unlock()
	e, err := p.allocateLocked(ctx, size)
	if err != nil {
		return Loan{}, wrap("loan", p.address, err)
	}
	return Loan{p, p.arena.bytes(e), e, p.loans.add()}, nil
}

// Bytes returns the loan's memory, which must not be used after Publish or Discard.
func (l Loan) Bytes() []byte { return l.bytes }

// Publish ends the loan, and makes its first n bytes the next message. It never waits. If n is out of
// range the loan stays open. On a loan that has ended it only returns an error.
func (l Loan) Publish(n int) error {
	p := l.publisher
	if p == nil {
		return fmt.Errorf("topic: publish: %w", errLoanEnded)
	}
	if n < 0 || n > len(l.bytes) {
		return wrap("publish", p.address, fmt.Errorf("%d bytes of a loan of %d", n, len(l.bytes)))
	}
	p.monitor.mu.Lock()
	defer p.monitor.mu.Unlock()
	e, err := p.endLoanLocked(l, n)
	if err != nil {
		return wrap("publish", p.address, err)
	}
	p.publishLocked(e)
	return nil
}

// Discard ends the loan without a message. It does nothing to a loan that has ended, so it may be deferred.
func (l Loan) Discard() {
	if p := l.publisher; p != nil {
		p.monitor.mu.Lock()
		defer p.monitor.mu.Unlock()
		_, _ = p.endLoanLocked(l, 0)
	}
}

// endLoanLocked frees all but the first n bytes of a loan, and returns those.
func (p *Publisher) endLoanLocked(l Loan, n int) (extent, error) {
	if wasOpen := p.loans.remove(l.id); !wasOpen {
		return extent{}, errLoanEnded
	}
	if p.closed {
		if p.loans.count() == 0 {
			p.arena.close()
		}
		return extent{}, ErrClosed
	}
	p.monitor.wake() // another call may be waiting for this memory
	return p.arena.shrink(l.extent, n), nil
}

// allocateLocked returns memory for a message, for which the log has room too.
func (p *Publisher) allocateLocked(ctx context.Context, length int) (e extent, err error) {
	switch {
	case p.closed:
		return extent{}, ErrClosed
	case length < 0 || length > p.options.memory:
		return extent{}, fmt.Errorf("a message of %d bytes is outside 0 to %d, which WithMemory sets", length, p.options.memory)
	case ctx.Err() != nil:
		return extent{}, ctx.Err()
	}
	done := p.monitor.awaitLocked(ctx, func() (ok bool) {
		e, ok, err = p.tryAllocateLocked(length)
		return ok || err != nil
	})
	if !done {
		return extent{}, fmt.Errorf("%w: %w", ctx.Err(), p.fullErrorLocked())
	}
	return e, err
}

// tryAllocateLocked returns neither memory nor an error if the caller should wait.
func (p *Publisher) tryAllocateLocked(length int) (e extent, ok bool, err error) {
	if p.closed {
		return extent{}, false, ErrClosed
	}
	p.scheduleTrimLocked()
	if p.hasRecordLocked() {
		e, ok = p.arena.take(length)
	}
	if !ok {
		e, ok, err = p.makeRoomLocked(length)
	}
	if !ok && err == nil && p.options.depth > 0 {
		err = p.fullErrorLocked()
	}
	return e, ok, err
}
