package progress

import "slices"

// A Pollable is the work behind a [Source]. Its methods are called inside the monitor.
type Pollable interface {
	// Poll does a bounded amount of work, less once until is done, and reports whether there was
	// any. It may leave the monitor for a while.
	Poll(until *Event) (worked bool)
	// Arm sees that the source's Wake will be called when there is work. It returns false if
	// there may be some already.
	Arm() (armed bool)
	// Disarm says that the source is being polled again, so that Wake need not be called.
	Disarm()
}

// A Source is a [Pollable]'s place in a poller. Before Start only Activate may be called, and does
// nothing. After Stop no method does anything.
type Source struct {
	poller   *Poller
	pollable Pollable // nil unless it is started
	active   bool
	worked   bool // since the background poller's last tick
	woken    bool // it is in the poller's list of those; guarded by that list's lock
}

// Start adds the source to a poller, and activates it.
func (s *Source) Start(p *Poller, pollable Pollable) {
	s.poller, s.pollable = p, pollable
	p.known = append(p.known, s)
	s.Wake()
}

// Stop takes the source out of its poller for good.
func (s *Source) Stop() {
	isThis := func(other *Source) bool { return other == s }
	p := s.poller
	p.known, p.active = slices.DeleteFunc(p.known, isThis), slices.DeleteFunc(p.active, isThis)
	s.pollable, s.active = nil, false
}

// Activate has the source polled: at once if a goroutine is waiting, and otherwise within a few
// milliseconds.
func (s *Source) Activate() {
	if !s.active && s.pollable != nil {
		s.poller.activate(s)
	}
}

func (p *Poller) activate(s *Source) {
	s.active, s.worked = true, true
	p.active = append(p.active, s)
	s.pollable.Disarm()
	if p.period == 0 {
		p.period = firstTick
		p.timer.Reset(p.period)
		Resumed() // while a timer is pending, the monitor thread wakes for that by itself
	}
}

// Resume is Wake for a source that may be active, in which case it costs nothing.
func (s *Source) Resume() {
	if !s.active {
		s.Wake()
	}
}

// Wake has a source that was started polled at once. It may be called inside the monitor or outside,
// and never blocks.
func (s *Source) Wake() {
	p := s.poller
	p.wokenMu.Lock()
	if !s.woken {
		s.woken, p.woken = true, append(p.woken, s)
		p.anyWoken.Store(true)
	}
	p.wokenMu.Unlock()
	p.kick.Notify()
}

func (p *Poller) activateWoken() {
	p.wokenMu.Lock()
	defer p.wokenMu.Unlock()
	for _, s := range p.woken {
		s.woken = false
		s.Activate()
	}
	clear(p.woken)
	p.woken = p.woken[:0]
	p.anyWoken.Store(false)
}

// round polls each active source once. If one leaves the monitor, the list may change, and a source
// be missed until the next round.
func (p *Poller) round(until *Event) (worked bool) {
	if p.anyWoken.Load() {
		p.activateWoken()
	}
	for i := 0; i < len(p.active); i++ {
		if s := p.active[i]; s.pollable.Poll(until) {
			s.worked, worked = true, true
		}
	}
	return worked
}

// pollArmed polls the next armed source in turn. Its wake-up would come through Go's network poller,
// which is slow to notice while every processor is busy.
func (p *Poller) pollArmed(until *Event) {
	if len(p.known) == len(p.active) {
		return
	}
	p.nextArmed++
	if s := p.known[p.nextArmed%len(p.known)]; !s.active && s.pollable.Poll(until) {
		s.Activate()
	}
}

// armAll reports whether every source is now armed.
func (p *Poller) armAll() bool {
	p.arm(func(*Source) bool { return true })
	return len(p.active) == 0 && !p.anyWoken.Load()
}

// arm arms those of the active sources that are chosen and have no work.
func (p *Poller) arm(chosen func(*Source) bool) {
	p.active = slices.DeleteFunc(p.active, func(s *Source) bool {
		s.active = !chosen(s) || !s.pollable.Arm()
		return !s.active
	})
}
