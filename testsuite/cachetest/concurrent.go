package cachetest

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// instancesWorkAtOnce gives several goroutines an index each, as a process does that has several
// pools. It finds state that instances share only during a call, such as a scratch slice.
//
// Such a fault shows only when two calls overlap, which on one processor or a busy machine takes a
// preemption. So the case goes on until it has seen enough rounds of calls overlap, and its checks
// are cheaper than the model's, so that most of a round is spent inside the component.
func instancesWorkAtOnce(f *fixture) {
	const instances, entries, minOverlaps, minDuration = 4, 256, 40, 100 * time.Millisecond
	all := make([]*fixture, instances)
	for i := range all {
		all[i] = f.another()
		for n := range uint64(entries) {
			all[i].insert(entry(n, n+1, uint64(i)))
		}
	}
	end := time.Now().Add(minDuration)
	var rounds, overlaps atomic.Int64
	var running sync.WaitGroup
	for i, own := range all {
		work := func() error {
			scratch := make([]cache.Entry, 0, entries)
			for f.Context().Err() == nil && (overlaps.Load() < minOverlaps || time.Now().Before(end)) {
				round := rounds.Add(1)
				if err := own.exercise(own.model[round%entries], scratch); err != nil {
					return err
				}
				if rounds.Load() != round {
					overlaps.Add(1)
				}
			}
			return nil
		}
		running.Go(func() {
			if err := suite.Guarded(work); err != nil {
				f.Errorf("index %d of %d, each used by a goroutine of its own: %v", i, instances, err)
			}
		})
	}
	running.Wait()
	for _, own := range all {
		own.overlaps(everything)
	}
}

// exercise makes every kind of call, and leaves the index as it was. Entry n of the model must be
// the only one that holds address n, and e is one of them.
func (f *fixture) exercise(e cache.Entry, scratch []cache.Entry) error {
	found, err := f.index.Delete(e)
	if err != nil {
		return err
	}
	if !found {
		return fmt.Errorf("Delete(%v) found nothing", e)
	}
	if err := f.index.Insert(e); err != nil {
		return err
	}
	cover, _, err := f.index.Cover(e.Range)
	if err != nil {
		return err
	}
	if cover != e {
		return fmt.Errorf("Cover(%v) returned %v, want %v", e.Range, cover, e)
	}
	got, err := f.index.Overlaps(scratch, everything)
	if err != nil {
		return err
	}
	if len(got) != len(f.model) {
		return fmt.Errorf("Overlaps(%v) returned %d entries, want %d", everything, len(got), len(f.model))
	}
	for _, held := range got {
		if n := held.Range.Start; n >= uint64(len(f.model)) || held != f.model[n] {
			return fmt.Errorf("Overlaps(%v) returned %v, which the index should not hold", everything, held)
		}
	}
	return nil
}
