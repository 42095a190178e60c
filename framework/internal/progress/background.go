package progress

// background moves transfers along while the program computes or sleeps.
func (p *Poller) background() {
	defer close(p.stopped)
	for !p.closing.Load() {
		select {
		case <-p.timer.C:
			p.Do(p.tick)
		case <-p.kick:
			p.Do(func() { p.serve() })
		}
	}
}

// tick runs while any source is active. It arms those that have had no work since the last tick.
func (p *Poller) tick() {
	needed := p.serve() || p.sleepers.Front() != nil
	p.arm(func(s *Source) bool { return !s.worked })
	for _, s := range p.active {
		s.worked = false
	}
	p.waitsSince = [2]uint64{p.waits, p.waitsSince[0]}
	switch {
	case len(p.active) == 0:
		p.period = 0
		return
	case needed:
		p.period = firstTick
	default:
		p.period = min(2*p.period, lastTick)
	}
	p.timer.Reset(p.period)
}

// serve polls in the program's place, until that waits again, and reports whether there was work. More
// is likely to follow what has come, so after any work it waits as a service would. At the end it arms
// the sources, if the program has not waited lately or has goroutines that rely on that.
func (p *Poller) serve() (worked bool) {
	var wait Wait
	for waits := p.waits; p.awake == 0 && p.waits == waits && !p.closing.Load(); {
		stage := Sleep
		if found := p.round(&never); found {
			worked, wait, stage = true, Wait{}, Spin
			p.keepFair(p.wanted.Load() > 0)
		} else if worked {
			stage = wait.Next(Policy{limit: min(p.policy.limit, serviceTime)})
		}
		if stage == Yield {
			p.Outside(wait.Yield)
		}
		if stage != Sleep || p.awake > 0 {
			continue
		}
		mustArm := p.waits == p.waitsSince[0] || p.sleepers.Front() != nil && !p.busy()
		if found := mustArm && !p.armAll() && p.round(&never); !found { // if arming has failed, the timer brings us back
			break
		}
	}
	return worked
}
