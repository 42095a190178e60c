// Package mutex is the lock of the paths on which a sync.Mutex would take much of
// the time.
package mutex

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A Lock is a mutex that costs one locked instruction where sync.Mutex costs
// two, and whose holder can see that others want it. The zero value is unlocked.
//
// Unlock has no fence between its store and its look at the waiters, so it can
// miss one that is just arriving. That waiter sees the store instead, since it
// spins for far longer than a store takes to become visible; and to owe nothing
// to timing, it never sleeps longer than backstop.
type Lock struct {
	held     atomic.Uint32
	waiters  atomic.Int32
	starving atomic.Bool
	prepared sync.Once

	queue sync.Mutex // the waiter that has it is next, and owns what follows
	freed chan struct{}
	timer *time.Timer
}

const (
	lockSpins  = 2048
	starvation = time.Millisecond
	backstop   = 10 * time.Millisecond
)

// Prepare allocates what the first wait for the lock otherwise would.
func (l *Lock) Prepare() {
	l.prepared.Do(func() {
		l.freed, l.timer = make(chan struct{}, 1), time.NewTimer(time.Hour)
		l.timer.Stop()
	})
}

// Lock takes the lock.
func (l *Lock) Lock() {
	if !l.held.CompareAndSwap(0, 1) {
		l.await()
	}
}

// Wanted reports whether a goroutine is waiting in Lock.
func (l *Lock) Wanted() bool { return l.waiters.Load() != 0 }

// Unlock gives the lock up.
func (l *Lock) Unlock() {
	if release(&l.held); l.waiters.Load() != 0 {
		l.wake()
	}
}

func (l *Lock) await() {
	l.Prepare()
	l.waiters.Add(1)
	l.queue.Lock()
	for start := time.Now(); !l.spin(); {
		l.starving.Store(time.Since(start) > starvation)
		l.timer.Reset(backstop)
		select {
		case <-l.freed:
		case <-l.timer.C:
		}
		l.timer.Stop()
	}
	l.starving.Store(false)
	l.waiters.Add(-1)
	l.queue.Unlock()
}

func (l *Lock) spin() bool {
	for range lockSpins {
		if l.held.Load() == 0 && l.held.CompareAndSwap(0, 1) {
			return true
		}
	}
	return false
}

func (l *Lock) wake() {
	select {
	case l.freed <- struct{}{}:
	default:
	}
	if l.starving.Load() {
		runtime.Gosched() // it is next on our processor
	}
}
