package topic

import (
	"context"
	"sync"

	"github.com/gomca/gomca/framework/internal/processors"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/params"
)

// A monitor is the lock of a publisher or a subscriber, and the means for its calls to wait.
type monitor struct {
	policy progress.Policy
	arm    func()          // has the peers call wake at their next step; mu is held
	wake   func()          // notifies woken; any lock may be held
	woken  progress.Signal // the call that has the turn sleeps on this
	turn   progress.Signal // and the others on this, which a channel serves in order

	mu      sync.Mutex
	pacer   progress.Pacer
	waiters int  // the call that has the turn, and those behind it
	polling bool // the call that has the turn has begun to use it
}

// open must be followed by policy.Close, unless it fails.
func (m *monitor) open(arm func()) error {
	set, err := params.Load()
	if err != nil {
		return err
	}
	quota, _ := processors.Quota() // at worst this one end polls for longer
	m.policy, m.woken, m.turn = progress.OpenService(set, quota), progress.NewSignal(), progress.NewSignal()
	m.arm, m.wake = arm, m.woken.Notify
	return nil
}

// awaitLocked calls try until it succeeds, and reports false if ctx ends first. It may give up the lock
// between the tries.
//
// Calls that must wait take turns, in the order in which they came. While one is polling or asleep, no
// other may try, so a call that needs much is not starved by those that need little. While the turn is
// on its way to the next goroutine, new calls do try. Otherwise busy goroutines that had once formed a
// queue would stay in it, and pay for a switch at every call.
func (m *monitor) awaitLocked(ctx context.Context, try func() bool) (done bool) {
	m.pacer.Step()
	if !m.polling {
		done = try()
	}
	if done {
		return true
	}
	m.waiters++
	hasTurn := m.waiters == 1
	if !hasTurn {
		m.mu.Unlock()
		hasTurn = m.turn.Await(ctx.Done())
		m.mu.Lock()
	}
	if hasTurn {
		m.polling = true
		done = m.pollLocked(ctx, try)
		m.polling = false
	}
	m.waiters--
	if m.waiters == 0 {
		m.turn.Clear() // it may have been passed to a call that was giving up
	} else if hasTurn {
		m.turn.Notify()
	}
	return done
}

// pollLocked spins and yields between its tries for as long as the policy allows. After that it arms the
// doorbells, tries once more, and sleeps. That try sees whatever happened before the arming, and a
// wake-up follows whatever happens after it.
func (m *monitor) pollLocked(ctx context.Context, try func() bool) bool {
	var w progress.Wait
	for armed := false; ; {
		done := try()
		if done || ctx.Err() != nil {
			return done
		}
		if armed {
			m.mu.Unlock()
			m.woken.Await(ctx.Done())
			progress.Resumed()
			m.mu.Lock()
			armed = false
			continue
		}
		switch w.Next(m.policy) {
		case progress.Spin: // it lasts microseconds, so it keeps the lock
		case progress.Yield:
			m.mu.Unlock()
			w.Yield()
			m.mu.Lock()
		case progress.Sleep:
			m.woken.Clear()
			m.arm()
			armed = true
		}
	}
}
