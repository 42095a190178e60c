package topic

import (
	"context"
	"slices"
	"sync"

	"github.com/gomca/gomca/framework/internal/processors"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/params"
)

// A monitor is the lock of a publisher or a subscriber, and the means for its calls to wait.
type monitor struct {
	mu     sync.Mutex
	policy progress.Policy
	pacer  progress.Pacer
	arm    func() // has the peers call wake at their next step; mu is held
	wake   func() // wakes all sleepers; any lock may be held

	sleepersMu      sync.Mutex // no other lock is taken under it
	sleepers, spare []progress.Signal
}

// open must be followed by policy.Close, unless it fails.
func (m *monitor) open(arm func()) error {
	set, err := params.Load()
	if err != nil {
		return err
	}
	m.policy, m.arm, m.wake = progress.OpenService(set, processors.Quota()), arm, m.wakeSleepers
	return nil
}

func (m *monitor) wakeSleepers() {
	m.sleepersMu.Lock()
	defer m.sleepersMu.Unlock()
	for _, s := range m.sleepers {
		s.Notify()
	}
}

// A wait is the state of one blocked call.
type wait struct {
	polling progress.Wait
	signal  progress.Signal // not nil while it is among the sleepers
}

// pauseLocked is called after each try that failed, and may give up the lock for a while. It spins or
// yields for as long as the policy allows. After that it takes two calls to sleep: the first joins the
// sleepers and arms the doorbells, and the second blocks. The try between them sees whatever happened
// before the arming, and a wake-up follows whatever happens after it.
func (m *monitor) pauseLocked(ctx context.Context, w *wait) {
	if w.signal != nil {
		m.mu.Unlock()
		w.signal.Await(ctx.Done())
		progress.Resumed()
		m.endWait(w)
		m.mu.Lock()
		return
	}
	switch w.polling.Next(m.policy) {
	case progress.Spin: // it lasts microseconds, so it keeps the lock
	case progress.Yield:
		m.mu.Unlock()
		w.polling.Yield()
		m.mu.Lock()
	case progress.Sleep:
		w.signal = m.addSleeper()
		m.arm()
	}
}

func (m *monitor) addSleeper() (s progress.Signal) {
	m.sleepersMu.Lock()
	defer m.sleepersMu.Unlock()
	if last := len(m.spare) - 1; last >= 0 {
		s, m.spare = m.spare[last], m.spare[:last]
	} else {
		s = progress.NewSignal()
	}
	m.sleepers = append(m.sleepers, s)
	return s
}

// endWait takes a call off the sleepers, if it is among them.
func (m *monitor) endWait(w *wait) {
	if w.signal == nil {
		return
	}
	m.sleepersMu.Lock()
	defer m.sleepersMu.Unlock()
	i := slices.Index(m.sleepers, w.signal)
	m.sleepers = slices.Delete(m.sleepers, i, i+1)
	w.signal.Clear()
	m.spare, w.signal = append(m.spare, w.signal), nil
}
