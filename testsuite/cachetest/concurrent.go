package cachetest

import (
	"fmt"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// instancesWorkAtOnce gives several goroutines an index each, as a process does that has several
// pools. It finds state that instances share only during a call, such as a scratch slice.
//
// Such a fault shows only when two calls overlap. So the case lasts for many of the scheduler's
// time slices, and its checks are cheaper than the model's: even on one processor, a goroutine is
// then often preempted inside the component.
func instancesWorkAtOnce(f *fixture) {
	const instances, entries, duration = 4, 128, 300 * time.Millisecond
	all := make([]*fixture, instances)
	for i := range all {
		all[i] = f.another()
		for n := range uint64(entries) {
			all[i].insert(entry(n, n+1, uint64(i)))
		}
	}
	end := time.Now().Add(duration)
	var running sync.WaitGroup
	for i, own := range all {
		running.Go(func() {
			if err := suite.Guarded(func() error { return own.exercise(end) }); err != nil {
				f.Errorf("index %d of %d, each used by a goroutine of its own: %v", i, instances, err)
			}
		})
	}
	running.Wait()
	for _, own := range all {
		own.overlaps(everything)
	}
}

// exercise makes every kind of call until a time, and leaves the index as it was. Entry n of the
// model must be the only one that holds address n.
func (f *fixture) exercise(end time.Time) error {
	var got []cache.Entry
	for round := 0; round == 0 || time.Now().Before(end) && f.Context().Err() == nil; round++ {
		e := f.model[round%len(f.model)]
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
		if got, err = f.index.Overlaps(got[:0], everything); err != nil {
			return err
		}
		if len(got) != len(f.model) {
			return fmt.Errorf("Overlaps(%v) returned %d entries, want %d", everything, len(got), len(f.model))
		}
		for _, e := range got {
			if n := e.Range.Start; n >= uint64(len(f.model)) || e != f.model[n] {
				return fmt.Errorf("Overlaps(%v) returned %v, which the index should not hold", everything, e)
			}
		}
	}
	return nil
}
