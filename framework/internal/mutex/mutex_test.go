package mutex

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLockExcludes(t *testing.T) {
	const goroutines, turns = 8, 20_000
	var l Lock
	var a, b int
	var all sync.WaitGroup
	for range goroutines {
		all.Go(func() {
			for turn := range turns {
				l.Lock()
				if a = b + 1; turn%64 == 0 {
					runtime.Gosched()
				}
				b = a
				l.Unlock()
			}
		})
	}
	all.Wait()
	require.Equal(t, goroutines*turns, b)
	require.False(t, l.Wanted())
}

// The holder yields only while it has the lock, so the waiter never finds it free by luck.
func TestLockGoesToAStarvingWaiter(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var l Lock
	var served atomic.Bool
	l.Lock()
	go func() {
		l.Lock()
		served.Store(true)
		l.Unlock()
	}()
	for !l.starving.Load() {
		l.Unlock()
		l.Lock()
		runtime.Gosched()
		if served.Load() {
			return // a preemption let it in
		}
	}
	require.True(t, l.Wanted())
	for turn := 0; turn < 8 && !served.Load(); turn++ {
		l.Unlock()
		l.Lock()
	}
	require.True(t, served.Load())
}

func TestWaiterThatUnlockMissesStillGetsTheLock(t *testing.T) {
	var l Lock
	l.Lock()
	got := make(chan struct{})
	go func() {
		l.Lock()
		close(got)
	}()
	for !l.starving.Load() { // it has slept, and will again
		runtime.Gosched()
	}
	release(&l.held)
	<-got
	require.False(t, l.Wanted())
}
