package progress

import (
	"context"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/framework/internal/list"
)

// A Poller polls a rank's sources on behalf of the goroutines that wait for events.
//
// It is also a monitor: everything that it polls, and all of its own methods but Do and Close, run
// inside [Poller.Do], one goroutine at a time. A goroutine that waits stays inside while it spins,
// so an empty poll takes no locked instruction, and steps out for whoever else wants to enter.
type Poller struct {
	mu     sync.Mutex
	wanted atomic.Int32 // goroutines that have found mu locked
	policy Policy
	pacer  Pacer

	active, known []*Source
	armedForSleep []*Source // those that were armed for a sleep
	nextArmed     int       // counts the calls of pollArmed

	waits       uint64              // how many have begun, Polls included
	awake       int                 // goroutines in Await that are not asleep
	sleepers    list.List[*sleeper] // those that may still poll come first
	waiting     stopwatch
	tested      Wait          // the run of Polls that have found nothing
	testedAt    time.Duration // when the latest of those returned, once it has begun to yield
	waitedAt    time.Duration // when serveOthers last found that a wait had begun
	servedWaits uint64        // waits, at the latest serveOthers

	timer      *time.Timer   // runs the background poller
	period     time.Duration // its present setting, or 0 while it is stopped
	waitsSince [2]uint64     // waits, at its last two ticks

	// These are for Source.Wake, which runs outside the monitor.
	anyWoken atomic.Bool
	wokenMu  sync.Mutex
	woken    []*Source
	kick     Signal // runs the background poller at once

	closing atomic.Bool
	stopped chan struct{}
}

// NewPoller takes over a policy. Close must follow.
func NewPoller(policy Policy) *Poller {
	p := &Poller{policy: policy, timer: time.NewTimer(time.Hour), kick: NewSignal(), stopped: make(chan struct{})}
	p.timer.Stop()
	go p.background()
	return p
}

// Close stops the background poller, and waits for it. Do goes on working.
func (p *Poller) Close() {
	p.closing.Store(true)
	p.kick.Notify()
	<-p.stopped
	p.policy.Close()
}

// Do runs f inside the monitor. F must not call Do.
func (p *Poller) Do(f func()) {
	p.enter()
	defer p.mu.Unlock()
	f()
	if p.pacer.Due() {
		p.serveOthers()
	}
}

func (p *Poller) enter() {
	if locked := p.mu.TryLock(); !locked {
		p.wanted.Add(1)
		p.mu.Lock()
		p.wanted.Add(-1)
	}
}

// Outside runs f outside the monitor. Anything may have changed when it returns.
func (p *Poller) Outside(f func()) {
	p.mu.Unlock()
	defer p.enter()
	f()
}

// DoAndServe is Do for a caller that has seldom a reason to enter the monitor, and so keeps a [Pacer] of its own.
func (p *Poller) DoAndServe(f func()) {
	p.Do(func() {
		f()
		p.serveOthers()
	})
}

// serveOthers keeps a goroutine whose calls never have to wait from starving its peers or its process. A
// program that does wait now and then is left to do its own polling.
func (p *Poller) serveOthers() {
	now := Now()
	if p.waits != p.servedWaits || p.awake > 0 {
		p.waitedAt = now
	} else if now-p.waitedAt >= serviceTime {
		p.waits++ // so the background poller leaves the sources active
		p.round(&never)
		p.pollArmed(&never)
	}
	p.servedWaits = p.waits
	if process.othersDue(now) {
		p.Outside(func() { process.letOthersRun(now) })
	}
}

// An Event is something that happens once, inside a poller's monitor. The zero value has not happened.
type Event struct {
	done    bool
	sleeper *sleeper
	// Also, if it is not nil, happens with this one.
	Also *Event
}

var never Event

// Done reports whether the event has happened.
func (e *Event) Done() bool { return e.done }

// Complete makes an event happen, and wakes its waiter.
func (p *Poller) Complete(e *Event) {
	for ; e != nil; e = e.Also {
		e.done = true
		if e.sleeper != nil {
			p.wake(e.sleeper)
		}
	}
}

// Await polls and sleeps until the event is done, or returns the error of the context. One goroutine
// at a time waits for an event. It leaves the monitor meanwhile, as [Poller.Outside] does.
func (p *Poller) Await(ctx context.Context, e *Event) (err error) {
	if e.done {
		return nil
	}
	p.waits++
	p.awake++
	var wait Wait
	turn, timed := p.waits, false
	for err == nil {
		worked := p.round(e)
		if e.done {
			break
		}
		othersWaiting := p.awake > 1 || p.wanted.Load() > 0
		if worked {
			wait = Wait{}
			p.keepFair(othersWaiting)
		} else {
			policy := p.policy
			if othersWaiting { // they need the monitor, and perhaps our processor
				policy, wait.spins = Policy{limit: policy.limit}, 0
			}
			stage := wait.Next(policy)
			if stage == Spin {
				continue
			}
			if !timed {
				timed = true
				p.waiting.begin(wait.began)
			}
			p.idle(ctx, e, wait, stage, turn == p.waits)
		}
		if e.done {
			break
		}
		err = ctx.Err()
	}
	if timed {
		p.waiting.end(Now())
	}
	p.awake--
	if p.sleepers.Front() != nil {
		p.handOver()
	}
	if p.awake == 0 && p.anyWoken.Load() { // the background poller has left that wake-up to us
		p.kick.Notify()
	}
	return err
}

// keepFair follows a round that found work for a wait that goes on.
func (p *Poller) keepFair(othersWaiting bool) {
	if othersWaiting {
		p.Outside(runtime.Gosched)
	}
	if p.pacer.Due() {
		p.serveOthers()
	}
}

// idle is a waiter's step after the first stage. Latest says that no wait has begun since its own.
func (p *Poller) idle(ctx context.Context, e *Event, wait Wait, stage Stage, latest bool) {
	switch {
	case p.awake > 1 && (stage == Sleep || !latest): // another goroutine polls for us
		p.sleep(ctx, e, stage == Yield)
	case stage == Yield:
		p.pollArmed(e)
		if !e.done {
			p.Outside(wait.Yield)
		}
	default:
		p.armAndSleep(ctx, e)
	}
}

// Poll is a wait for a caller that cannot sleep. It handles what has arrived, until the event is done.
// If nothing has, and the caller keeps asking without a pause, it yields as a wait would. In a crowded
// job it does so even during a pause, since otherwise each rank would hog its processor. It never naps,
// since the caller may have work of its own between its calls.
func (p *Poller) Poll(e *Event) {
	p.waits++
	if worked := p.drain(e); worked {
		p.tested = Wait{}
		return
	}
	stage := p.tested.Next(Policy{spin: p.policy.spin, limit: math.MaxInt64, crowded: p.policy.crowded})
	if stage == Spin {
		return
	}
	p.pollArmed(e)
	if wait := p.tested; wait.now-p.testedAt < spinTime && (stage == Yield || p.policy.crowded) && !e.done {
		p.Outside(wait.Yield)
		p.drain(e)
	}
	p.testedAt = Now()
}

// drain makes rounds until there is no more work or the event is done, and reports whether there was any.
func (p *Poller) drain(e *Event) (worked bool) {
	for range stride { // a peer that keeps sending must not keep us here
		if found := !e.done && p.round(e); !found {
			break
		}
		worked = true
	}
	return worked
}
