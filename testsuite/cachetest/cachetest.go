// Package cachetest checks that a cache component keeps the contract of
// [cache.Driver]. Register the component, then make one call:
//
//	func TestConformance(t *testing.T) { cachetest.Run(t, "mine") }
//
// Each case is named for a behaviour, gets a fresh index from [cache.Open] and
// runs under a watchdog. Every answer is compared with that of a plain list of
// the same entries, and a failure shows the call and both answers. Parameters
// come from the options alone, never from files or the environment.
package cachetest

import (
	"cmp"
	"context"
	"slices"
	"testing"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// Run runs every case, as a subtest of t, on the component registered as name.
func Run(t *testing.T, name string, opts ...params.Option) {
	t.Helper()
	suite.Test(t, cases(name, opts))
}

// Check runs the same cases as [Run] outside go test, and calls report, unless it
// is nil, as each ends. The error matches [conformance.ErrFailed] if a case failed
// or ctx ended; any other means that no case could be run.
func Check(ctx context.Context, name string, report func(conformance.Result), opts ...params.Option) error {
	index, err := load(name, opts)
	if err != nil {
		return err
	}
	_ = index.Close() // every case checks Close
	return suite.Check(ctx, cases(name, opts), report)
}

func load(name string, opts []params.Option) (*cache.Cache, error) {
	set, err := suite.LoadParams(opts, nil)
	if err != nil {
		return nil, err
	}
	return cache.Open(set, name)
}

func cases(name string, opts []params.Option) []suite.Case {
	all := make([]suite.Case, len(behaviours))
	for i, b := range behaviours {
		all[i] = suite.Case{Name: b.name, Run: func(t suite.T) { b.check(newFixture(t, name, opts)) }}
	}
	return all
}

// A tester is a case or a benchmark.
type tester interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// open makes an index that is closed when t ends.
func open(t tester, name string, opts []params.Option) *cache.Cache {
	t.Helper()
	index, err := load(name, opts)
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() {
		if err := index.Close(); err != nil {
			t.Errorf("%v", err)
		}
	})
	return index
}

// A fixture makes each call on an index and on a model, and ends the case when
// they disagree.
type fixture struct {
	suite.T
	index   *cache.Cache
	model   []cache.Entry
	another func() *fixture // a second, empty index of the same component
}

func newFixture(t suite.T, name string, opts []params.Option) *fixture {
	return &fixture{T: t, index: open(t, name, opts), another: func() *fixture { return newFixture(t, name, opts) }}
}

func (f *fixture) must(err error) {
	if err != nil {
		f.Fatalf("%v", err)
	}
}

func (f *fixture) insert(entries ...cache.Entry) {
	for _, e := range entries {
		f.must(f.index.Insert(e))
		f.model = append(f.model, e)
	}
}

func (f *fixture) delete(e cache.Entry) {
	found, err := f.index.Delete(e)
	f.must(err)
	i := slices.Index(f.model, e)
	if found != (i >= 0) {
		f.Fatalf("Delete(%v) reported %t, want %t", e, found, i >= 0)
	}
	if found {
		f.model = slices.Delete(f.model, i, i+1)
	}
}

func (f *fixture) cover(r cache.Range) {
	got, found, err := f.index.Cover(r)
	f.must(err)
	want := f.matching(r, cache.Range.Covers)
	switch {
	case found && !slices.Contains(want, got):
		f.Fatalf("Cover(%v) returned %v, which the index should not hold", r, got)
	case !found && len(want) > 0:
		f.Fatalf("Cover(%v) found nothing, but %v covers it", r, want[0])
	}
}

func (f *fixture) overlaps(r cache.Range) {
	got, err := f.index.Overlaps(nil, r)
	f.must(err)
	want := f.matching(r, cache.Range.Overlaps)
	slices.SortFunc(got, compare)
	slices.SortFunc(want, compare)
	if !slices.Equal(got, want) {
		const shown = 8
		i := 0
		for i < min(len(got), len(want)) && got[i] == want[i] {
			i++
		}
		f.Fatalf("Overlaps(%v) returned %d entries, which are not the %d that the calls of Insert and Delete leave there; "+
			"in order from the first difference:\n got %v\nwant %v",
			r, len(got), len(want), got[i:min(len(got), i+shown)], want[i:min(len(want), i+shown)])
	}
}

// lookUp asks both questions about r.
func (f *fixture) lookUp(r cache.Range) {
	f.cover(r)
	f.overlaps(r)
}

func (f *fixture) matching(r cache.Range, match func(held, r cache.Range) bool) (entries []cache.Entry) {
	for _, e := range f.model {
		if match(e.Range, r) {
			entries = append(entries, e)
		}
	}
	return entries
}

func compare(a, b cache.Entry) int {
	return cmp.Or(cmp.Compare(a.Range.Start, b.Range.Start), cmp.Compare(a.Range.End, b.Range.End), cmp.Compare(a.ID, b.ID))
}
