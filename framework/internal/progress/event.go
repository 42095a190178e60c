package progress

import (
	"context"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/list"
)

// An Event is something that happens once. The zero value has not happened.
type Event struct {
	state atomic.Uint32
	// While the state is watched, one of these is set. The poller's lock guards them.
	sleeper *sleeper
	forward *Event
}

// Never is an event that does not happen.
var Never Event

const (
	pending = iota
	watched
	done
)

// Done reports whether the event has happened. What its completer wrote is then visible.
func (e *Event) Done() bool { return e.state.Load() == done }

// Set makes an event happen that nobody can be waiting for yet.
func (e *Event) Set() { e.state.Store(done) }

// Complete makes an event happen, and wakes its waiter. The waiter may reuse the
// event at once.
func (p *Poller) Complete(e *Event) {
	if !e.state.CompareAndSwap(pending, done) {
		p.completeWatched(e)
	}
}

func (p *Poller) completeWatched(e *Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.completeLocked(e)
}

func (p *Poller) completeLocked(e *Event) {
	s, forward := e.sleeper, e.forward
	e.sleeper, e.forward = nil, nil
	e.state.Store(done)
	if forward != nil {
		p.completeLocked(forward)
	}
	if s != nil && p.dequeueLocked(s) {
		s.completed = true
		p.completed.Add(1)
		s.signal.Notify()
	}
}

// Forward has target completed with e, which nobody is waiting for, until it is
// called again with a nil target.
func (p *Poller) Forward(e, target *Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case target == nil:
		e.forward = nil
		e.state.CompareAndSwap(watched, pending)
	case e.state.CompareAndSwap(pending, watched):
		e.forward = target
	default:
		p.completeLocked(target)
	}
}

// A sleeper is a goroutine that sleeps in Wait. The poller's lock guards it.
type sleeper struct {
	node   list.Node[*sleeper]
	signal Signal
	since  uint32 // the tick at which its wait began
	// Why it was woken, unless that was its context.
	completed, relieving bool
}

const maxSpareSleepers = 256

// sleep returns when the event is done, the context has ended, or the caller is
// needed to poll.
func (p *Poller) sleep(ctx context.Context, e *Event, since uint32) {
	s := p.enqueue(e, since)
	if s == nil {
		return
	}
	notified := s.signal.Await(ctx.Done())

	p.mu.Lock()
	if !p.dequeueLocked(s) && !notified {
		s.signal.Clear()
	}
	if s.completed {
		p.completed.Add(-1)
	}
	if s.relieving {
		p.relieving.Store(false)
	}
	if !e.Done() {
		e.sleeper = nil
		e.state.Store(pending)
	}
	s.completed, s.relieving = false, false
	if len(p.spare) < maxSpareSleepers {
		p.spare = append(p.spare, s)
	}
	p.mu.Unlock()
}

// enqueue adds a sleeper for the event. It returns nil if the caller must not sleep.
func (p *Poller) enqueue(e *Event, since uint32) (s *sleeper) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// The count goes up first, so that a poller that is just leaving sees it.
	p.sleeping.Add(1)
	if p.active.count.Load() > 0 && !p.attendedLocked() && !p.spared(since) || !e.state.CompareAndSwap(pending, watched) {
		p.sleeping.Add(-1)
		return nil
	}
	if n := len(p.spare); n > 0 {
		s, p.spare = p.spare[n-1], p.spare[:n-1]
	} else {
		s = &sleeper{signal: NewSignal()}
		s.node.Item = s
	}
	e.sleeper, s.since = s, since
	if p.spared(since) {
		p.sleepers.PushBack(&s.node)
	} else {
		p.sleepers.PushFront(&s.node)
	}
	return s
}

// dequeueLocked reports whether s was still among the sleepers.
func (p *Poller) dequeueLocked(s *sleeper) bool {
	if !s.node.Remove() {
		return false
	}
	p.sleeping.Add(-1)
	return true
}

// attendedLocked reports whether a goroutine in Wait is spinning or about to run.
func (p *Poller) attendedLocked() bool {
	return p.budget.spinning.Load() || p.completed.Load() > 0 || p.relieving.Load()
}

// relieveLocked wakes a sleeper if the active sources need one to poll them. It
// reports whether they are now taken care of.
func (p *Poller) relieveLocked() bool {
	if p.active.count.Load() == 0 || p.attendedLocked() {
		return true
	}
	latest := p.sleepers.Front()
	if latest == nil {
		return false
	}
	s := latest.Item
	if p.spared(s.since) {
		return true
	}
	p.dequeueLocked(s)
	s.relieving = true
	p.relieving.Store(true)
	s.signal.Notify()
	return true
}
