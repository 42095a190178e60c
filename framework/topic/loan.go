package topic

import (
	"context"
	"fmt"

	"github.com/gomca/gomca/framework/internal/raceedge"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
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
	slot      int
	serial    uint64
}

// A loanSlot is the publisher's side of a loan. Serial changes when the loan ends, so that the copies
// of an old Loan match no later one.
type loanSlot struct {
	extent extent
	serial uint64
}

// Loan lends size bytes, which are aligned to 64 and not zeroed. Several loans may be open at a time,
// and messages are numbered in the order in which they are published.
//
// If the memory is full, Loan waits for subscribers until ctx ends, and the error then names them. A
// publisher with [WithDepth] does not wait: it fails at once if held messages or loans are in the way.
// Both errors match [ErrFull].
func (p *Publisher) Loan(ctx context.Context, size int) (Loan, error) {
	p.monitor.mu.Lock()
	defer p.monitor.mu.Unlock()
	e, err := p.allocateLocked(ctx, size)
	if err != nil {
		return Loan{}, wrap("loan", p.address, err)
	}
	slot := len(p.loans)
	if last := len(p.spareLoans) - 1; last >= 0 {
		slot, p.spareLoans = p.spareLoans[last], p.spareLoans[:last]
	} else {
		p.loans = append(p.loans, loanSlot{})
	}
	p.loans[slot].extent = e
	return Loan{p, p.arena.bytes(e), slot, p.loans[slot].serial}, nil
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
	slot := &p.loans[l.slot]
	if slot.serial != l.serial {
		return extent{}, errLoanEnded
	}
	slot.serial++
	p.spareLoans = append(p.spareLoans, l.slot)
	if p.closed {
		if p.loanCountLocked() == 0 {
			p.arena.close()
		}
		return extent{}, ErrClosed
	}
	p.monitor.wake() // another call may be waiting for this memory
	return p.arena.shrink(slot.extent, n), nil
}

func (p *Publisher) loanCountLocked() int { return len(p.loans) - len(p.spareLoans) }

// hasRecordLocked reports whether the log has room for another message, beyond a record for each loan.
func (p *Publisher) hasRecordLocked() bool {
	return int(p.head-p.horizon)+p.loanCountLocked() < len(p.log.records)
}

// allocateLocked returns memory for a message, for which the log has room too.
func (p *Publisher) allocateLocked(ctx context.Context, length int) (extent, error) {
	switch {
	case p.closed:
		return extent{}, ErrClosed
	case length < 0 || length > p.options.memory:
		return extent{}, fmt.Errorf("a message of %d bytes is outside 0 to %d, which WithMemory sets", length, p.options.memory)
	case ctx.Err() != nil:
		return extent{}, ctx.Err()
	}
	p.monitor.pacer.Step()
	p.watchIdleLocked()
	if p.hasRecordLocked() {
		e, ok := p.arena.take(length)
		if ok {
			return e, nil
		}
	}
	return p.awaitMemoryLocked(ctx, length)
}

func (p *Publisher) awaitMemoryLocked(ctx context.Context, length int) (extent, error) {
	var w wait
	defer p.monitor.endWait(&w)
	for !p.closed {
		p.watchIdleLocked()
		e, ok, err := p.makeRoomLocked(length)
		switch {
		case ok || err != nil:
			return e, err
		case p.options.depth > 0:
			return extent{}, p.fullErrorLocked()
		case ctx.Err() != nil:
			return extent{}, fmt.Errorf("%w: %w", ctx.Err(), p.fullErrorLocked())
		}
		p.monitor.pauseLocked(ctx, &w)
	}
	return extent{}, ErrClosed
}

// publishLocked appends a record to the log, and wakes the subscribers that sleep. A segment is passed
// to them before its first record, so that they can read every message even if we die next.
func (p *Publisher) publishLocked(e extent) {
	if s := p.arena.slots[e.segment.slot()]; e.length > 0 && !s.published {
		s.published = true
		for _, m := range p.members {
			p.supplyLocked(m)
		}
	}
	r := p.log.record(p.head)
	r.extent = e
	raceedge.Release()
	r.seq.Store(p.head)
	p.head++
	p.log.head.Store(p.head)
	for _, m := range p.members {
		m.bell.Ring(transport.Readable)
	}
	p.batch += max(int(e.length), batchBytes/batchMessages)
	if p.batch >= batchBytes {
		p.reclaimLocked()
	}
}
