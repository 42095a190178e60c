package host

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	lineBatches    = 8
	tripsInBatch   = 64
	lineTimeout    = 10 * time.Millisecond
	pollsPerLookup = 1 << 14 // of the clock, which takes as long as a short crossing
)

// LineTime returns how long a cache line takes to cross between the first two processors that
// this process may use. It is the median of a few short batches, so a thread that is preempted once
// does not spoil it. It fails if two threads cannot run there at the same time.
func LineTime() (time.Duration, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return 0, err
	}
	if allowed.Count() < 2 {
		return 0, errors.New("there is only one processor")
	}
	line := &cacheLine{deadline: time.Now().Add(lineTimeout)}
	var (
		threads sync.WaitGroup
		batches [2][]time.Duration
		errs    [2]error
	)
	cpu := -1
	for side := range 2 {
		cpu++
		for !allowed.IsSet(cpu) {
			cpu++
		}
		var only unix.CPUSet
		only.Set(cpu)
		threads.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			errs[side] = unix.SchedSetaffinity(0, &only)
			if errs[side] == nil {
				batches[side], errs[side] = line.bounce(side)
				errs[side] = errors.Join(errs[side], unix.SchedSetaffinity(0, &allowed))
			}
		})
	}
	threads.Wait()
	if err := errors.Join(errs[:]...); err != nil {
		return 0, err
	}
	slices.Sort(batches[0])
	return batches[0][lineBatches/2] / (2 * tripsInBatch), nil
}

// A cacheLine holds a count that two threads raise in turn. The padding keeps other data off its line.
type cacheLine struct {
	deadline time.Time
	_        [128]byte
	count    atomic.Int64
	_        [128]byte
}

// bounce raises the count whenever it is even, for side 0, or odd, for side 1. It returns the time of each batch.
func (l *cacheLine) bounce(side int) ([]time.Duration, error) {
	batches := make([]time.Duration, lineBatches)
	turn := int64(side)
	for i := range batches {
		start := time.Now()
		for range tripsInBatch {
			for polls := 1; l.count.Load() != turn; polls++ {
				if polls%pollsPerLookup == 0 && time.Now().After(l.deadline) {
					return nil, errors.New("the processors are busy")
				}
			}
			l.count.Store(turn + 1)
			turn += 2
		}
		batches[i] = time.Since(start)
	}
	return batches, nil
}
