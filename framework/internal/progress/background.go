package progress

import "time"

// The background poller's timer starts at the first interval. It doubles up to the
// last while the program does its own polling.
const (
	firstInterval = time.Millisecond
	lastInterval  = 8 * time.Millisecond
)

// busyShares in one tick of a millisecond mean that something arrives every few microseconds.
const busyShares = 4

// background moves transfers along while the program computes.
func (p *Poller) background() {
	defer close(p.stopped)
	attended := true // since the last tick
	for {
		ticked := false
		select {
		case <-p.timer.C:
			ticked = true
		case <-p.kick:
		case <-p.stop:
			return
		}
		attended = p.chores.Or(unattended)&unattended == 0 || attended
		alone := !attended
		worked := p.pollWhileAlone(alone)
		p.sweep()

		p.mu.Lock()
		if ticked {
			attended = false
			p.interval = min(2*p.interval, lastInterval)
			p.ticks.Add(1)
			p.busy.Store(p.shares.Swap(0) >= busyShares)
		}
		if worked || alone || p.sleeping.Load() > 0 {
			p.interval = firstInterval
		}
		if ticked {
			// It stays on for a tick after the last activation, which is cheaper than a new start.
			p.timerOn = p.active.count.Load() > 0 || p.activated
			p.activated = false
			p.busy.Store(p.busy.Load() && p.timerOn)
		}
		if ticked && p.timerOn {
			p.timer.Reset(p.interval)
		}
		p.relieveLocked()
		p.mu.Unlock()
	}
}

// pollWhileAlone polls until there is no more work or a goroutine starts to wait, and
// reports whether there was work. If mayArm is set, it arms the sources at the end.
func (p *Poller) pollWhileAlone(mayArm bool) (worked bool) {
	spin := Spin{budget: &p.budget}
	defer spin.End()
	for p.chores.Load()&unattended != 0 && !p.closing() {
		if p.round(&Never) {
			worked = true
			spin.Found()
			continue
		}
		// More is likely to follow what has just come, so that is worth a spin.
		action := Sleep
		if worked {
			action = spin.Empty()
		}
		if action == Poll || action == Survey {
			continue
		}
		spinner := !spin.exclusive && p.budget.spinning.Load()
		if !mayArm || spinner || p.armAll() || !p.round(&Never) {
			break // if arming failed, the timer brings us back
		}
		worked = true
	}
	return worked
}

func (p *Poller) closing() bool {
	select {
	case <-p.stop:
		return true
	default:
		return false
	}
}
