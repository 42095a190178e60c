// Package progress decides who polls, for how long, and how they sleep.
//
// A goroutine that has nothing to do polls for a moment, as its [Budget] allows, and
// then sleeps on a [Signal]. Those two serve any code that waits for one connection.
//
// A [Poller] serves many connections, its sources, and many waiting goroutines. A
// source is either active or armed. Active sources are polled in turn by whoever is
// waiting, for everybody's benefit. An armed source is not polled: it has promised to
// call [Source.Wake], which makes it active again. So idle peers cost busy ones nothing.
//
// These rules see that an active source is always polled soon:
//
//   - The last goroutine to stop spinning arms every active source before it sleeps.
//   - A goroutine that leaves while others sleep wakes one of them to take over.
//     If waits are beginning all the time, it spares those that have waited long.
//   - While any source is active, a timer runs the background poller. If no
//     goroutine has waited since its last run, it arms the sources and stops the timer.
//
// The poller's one lock guards the lists of active sources and of sleepers. No other
// lock is taken under it, so any caller may hold its own.
package progress

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/framework/internal/list"
	"github.com/gomca/gomca/params"
)

// A Pollable is the work behind a [Source]. Its methods may be called from many
// goroutines at once, and never wait for each other.
type Pollable interface {
	// Poll does a bounded amount of work, less once until is done, and reports
	// whether there was any. If so it calls the source's NoteWork.
	Poll(until *Event) (worked bool)
	// Arm sees that the source's Wake will be called when there is work. It returns
	// false if there may be some already.
	Arm() (armed bool)
}

// A Source is a [Pollable]'s place in a poller.
type Source struct {
	poller   *Poller
	pollable Pollable
	active   atomic.Bool // changed under poller.mu
	index    int         // in poller.active; guarded by poller.mu
	worked   atomic.Bool // since the last sweep
	work     uint32      // guarded by whatever keeps the pollable's calls apart
}

// A Poller polls sources on behalf of the goroutines that wait for events.
type Poller struct {
	budget  Budget
	waiting stopwatch

	// These change under mu, and are read without it. A reader may miss a source or
	// meet it twice, and makes up for that in its next round.
	active, known sourceList
	sleeping      atomic.Int32 // the length of sleepers
	completed     atomic.Int32 // sleepers that were woken by their events and have yet to run
	relieving     atomic.Bool  // a sleeper was woken to poll and has yet to run

	ticks     atomic.Uint32 // of the background poller's timer
	shares    atomic.Uint32 // since the last tick
	busy      atomic.Bool   // many waits began in the last tick
	chores    atomic.Uint32 // for the next goroutine that starts to wait
	polls     atomic.Uint32 // calls of Poll that found nothing
	surveyed  atomic.Uint32 // the last known source that survey looked at
	lastSweep atomic.Int64

	mu        sync.Mutex
	sleepers  list.List[*sleeper] // the latest first
	spare     []*sleeper
	timer     *time.Timer
	timerOn   bool
	activated bool // a source has been since the last tick
	interval  time.Duration

	kick    Signal // runs the background poller at once
	stop    chan struct{}
	stopped chan struct{}
}

type sourceList struct {
	slots []atomic.Pointer[Source]
	count atomic.Int32
}

func (l *sourceList) add(s *Source) (index int) {
	index = int(l.count.Load())
	l.slots[index].Store(s)
	l.count.Add(1)
	return index
}

// NewPoller starts a poller for at most so many sources. Close must follow.
func NewPoller(set *params.Set, sources int) *Poller {
	p := &Poller{
		timer: time.NewTimer(time.Hour), interval: firstInterval,
		kick: NewSignal(), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	p.active.slots = make([]atomic.Pointer[Source], sources)
	p.known.slots = make([]atomic.Pointer[Source], sources)
	p.timer.Stop()
	p.budget.Open(set)
	go p.background()
	return p
}

// Close stops the background poller, and waits for it.
func (p *Poller) Close() {
	close(p.stop)
	<-p.stopped
	p.budget.Close()
}

// Init ties a source to its poller and its work.
func (s *Source) Init(p *Poller, pollable Pollable) { s.poller, s.pollable = p, pollable }

// NoteWork keeps the source active for longer.
func (s *Source) NoteWork() {
	if !s.worked.Load() {
		s.worked.Store(true)
	}
	if s.work++; s.work%busyStride == 0 {
		s.poller.chores.Or(shareDue)
	}
}

// The chores.
const (
	// unattended is set by the background poller, which stands back if it is cleared.
	unattended = 1 << iota
	// shareDue keeps a goroutine whose waits are all short from starving its process.
	shareDue
)

// beginWait begins each wait.
func (p *Poller) beginWait() {
	if p.chores.Load() != 0 {
		p.doChores()
	}
}

//go:noinline
func (p *Poller) doChores() {
	if p.chores.Swap(0)&shareDue != 0 {
		p.shares.Add(1)
		p.budget.share()
	}
}

// Start is called once, when the source first has something to poll.
func (s *Source) Start() {
	s.poller.mu.Lock()
	s.poller.known.add(s)
	s.poller.mu.Unlock()
	s.Wake()
}

// Activate has the source polled: at once if a goroutine is waiting, and otherwise
// within a few milliseconds.
func (s *Source) Activate() {
	if !s.active.Load() {
		s.activate(false)
	}
}

// Active reports whether Activate has nothing to do.
func (s *Source) Active() bool { return s.active.Load() }

// Wake has the source polled at once. It never blocks.
func (s *Source) Wake() { s.activate(true) }

func (s *Source) activate(urgent bool) {
	p := s.poller
	p.mu.Lock()
	defer p.mu.Unlock()
	if !s.active.Load() {
		s.index = p.active.add(s)
		s.active.Store(true)
		s.worked.Store(true)
		p.activated = true
	}
	if !p.timerOn {
		p.timerOn = true
		p.timer.Reset(p.interval)
		Resumed() // while a timer is pending, the monitor thread wakes for that by itself
	}
	if !p.relieveLocked() && urgent {
		p.kick.Notify()
	}
}

// arm takes the source off the active list, unless it has work.
func (s *Source) arm() (armed bool) {
	p := s.poller
	p.mu.Lock()
	if s.active.Swap(false) {
		last := p.active.slots[p.active.count.Load()-1].Load()
		last.index = s.index
		p.active.slots[s.index].Store(last)
		p.active.count.Add(-1)
	}
	p.mu.Unlock()
	if s.pollable.Arm() {
		return true
	}
	s.Activate()
	return false
}

// ActiveCount and Active are for a caller that polls by itself for a moment; see [Poller.Brief].
func (p *Poller) ActiveCount() int { return int(p.active.count.Load()) }

// Active returns a source that is or lately was active, by an index below ActiveCount.
func (p *Poller) Active(i int) Pollable { return p.active.slots[i].Load().pollable }

// round polls each active source once.
func (p *Poller) round(until *Event) (worked bool) {
	for i := range p.active.count.Load() {
		worked = p.active.slots[i].Load().pollable.Poll(until) || worked
	}
	return worked
}

// armAll reports whether every source is now armed.
func (p *Poller) armAll() bool {
	for i := p.active.count.Load() - 1; i >= 0; i-- {
		if !p.active.slots[i].Load().arm() {
			return false
		}
	}
	return p.active.count.Load() == 0
}

const (
	// surveySources is how many armed sources one survey polls.
	surveySources = 4
	// sweepEvery is how long a source stays active without work, at the least.
	sweepEvery = 2 * time.Millisecond
)

// survey polls a few armed sources. Their wake-ups come through Go's network poller,
// which is slow to notice them while every processor is busy.
func (p *Poller) survey(until *Event) {
	known := uint32(p.known.count.Load())
	if int32(known) <= p.active.count.Load() {
		return
	}
	last := p.surveyed.Add(surveySources)
	for i := range min(known, surveySources) {
		if s := p.known.slots[(last-i)%known].Load(); !s.active.Load() && s.pollable.Poll(until) {
			s.Activate()
		}
	}
}

// sweep arms the sources that have had no work since the last sweep.
func (p *Poller) sweep() {
	now := int64(Now())
	if now-p.lastSweep.Load() < int64(sweepEvery) {
		return
	}
	p.lastSweep.Store(now)
	for i := p.active.count.Load() - 1; i >= 0; i-- {
		if s := p.active.slots[i].Load(); !s.worked.Swap(false) {
			s.arm()
		}
	}
}

// Poll makes one round, for a caller that will not wait, and reports whether it found work.
func (p *Poller) Poll(until *Event) (worked bool) {
	p.beginWait()
	if worked = p.round(until); !worked && p.polls.Add(1)%clockStride == 0 {
		p.budget.share()
		p.survey(until)
	}
	return worked
}

// briefRounds is how long [Poller.Brief] lets a caller poll while spinning pays.
const briefRounds = 64

// Brief counts as a wait, and returns how many rounds its caller may poll by itself
// before it turns to Wait. If that pays off, the caller tells Earn.
func (p *Poller) Brief() (rounds int) {
	p.beginWait()
	if p.completed.Load() > 0 || !p.budget.solvent() {
		return patience
	}
	return briefRounds
}

// Earn credits the budget with a sleep that was avoided.
func (p *Poller) Earn() { p.budget.earn() }

// Wait polls and sleeps until the event is done, or returns the error of the
// context. One goroutine at a time waits for an event.
func (p *Poller) Wait(ctx context.Context, e *Event) (err error) {
	p.beginWait()
	spin, since := Spin{budget: &p.budget, firstYield: firstYield}, p.ticks.Load()
	timed := false
	for err == nil {
		worked := false
		for i := range p.active.count.Load() {
			worked = p.active.slots[i].Load().pollable.Poll(e) || worked
		}
		switch {
		case worked:
			spin.Found()
		case e.Done():
		case p.completed.Load() == 0 && spin.Hasty():
			continue
		default:
			if !timed {
				timed = true
				p.waiting.begin()
			}
			p.idle(ctx, e, &spin, since)
		}
		if e.Done() {
			break
		}
		err = ctx.Err()
	}
	if spin.End(); timed {
		p.waiting.end()
	}
	if p.sleeping.Load() > 0 && p.completed.Load() == 0 && !p.relieving.Load() {
		p.mu.Lock()
		p.relieveLocked()
		p.mu.Unlock()
	}
	return err
}

// patience is how many empty polls a waiter makes before it gives way to the
// goroutines that it has woken. They take about as long as the switch to one would.
const patience = 8

// spared reports whether a wait that began at a tick may leave the polling to others. Such a
// one is often for a rare message, and would only get in the way of a busy goroutine.
func (p *Poller) spared(since uint32) bool { return p.busy.Load() && p.ticks.Load()-since >= 2 }

func (p *Poller) idle(ctx context.Context, e *Event, spin *Spin, since uint32) {
	// The goroutines that we woke will poll after us.
	if p.completed.Load() > 0 && spin.empty >= patience || p.spared(since) {
		spin.End()
		p.sleep(ctx, e, since)
		return
	}
	switch spin.Empty() {
	case Poll:
	case Survey:
		p.survey(e)
	case Sleep:
		if p.armAll() {
			spin.End()
			p.sleep(ctx, e, since)
		} else if !p.round(e) {
			runtime.Gosched() // another goroutine is in a source, and may need our processor
		}
	case StandBy:
		p.sleep(ctx, e, since)
	}
}
