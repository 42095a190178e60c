package cachetest

import (
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// caughtBy names the case that must fail for each fault of a list.
var caughtBy = map[string]string{
	"cover_stops_short":   "CoverIsExactAtBothEnds",
	"cover_starts_late":   "CoverIsExactAtBothEnds",
	"cover_is_overlap":    "CoverNeedsOneWholeEntry",
	"cover_nearest_only":  "CoverFindsALongEntryBehindShortOnes",
	"touches_at_end":      "OverlapsIsExactAtBothEnds",
	"touches_at_start":    "OverlapsIsExactAtBothEnds",
	"first_overlap_only":  "OverlapsMissesNothing",
	"overwrites_slice":    "OverlapsAppendsToTheCallersSlice",
	"reuses_result":       "OverlapsGivesAwayItsResult",
	"replaces_equal":      "KeepsEqualRangesApart",
	"drops_repeat":        "HoldsARepeatedEntryTwice",
	"deletes_by_range":    "DeleteNeedsTheSameRangeAndID",
	"deletes_by_id":       "KeepsEqualIDsApart",
	"deletes_overlapping": "DeleteLeavesOverlappingEntries",
	"narrow_id":           "KeepsEveryBitOfAnID",
	"signed_addresses":    "SpansTheWholeAddressSpace",
	"shared_state":        "InstancesShareNothing",
	"shared_scratch":      "InstancesWorkAtTheSameTime",
	"evicts":              "HoldsThousandsOfEntries",
	"short_count":         "CountsPastSixteenBits",
	"keeps_deleted":       "DeletedEntriesCostNothing",
	"leaves_goroutine":    "CloseLeavesNothing",
	"misses_duplicates":   "AgreesWithAModelOnRandomCalls",
	"panics_when_empty":   "StartsEmpty",
}

var fault = params.String("cache_list_fault", "", "the rule that the list breaks")

// A list is a correct cache but for its fault.
type list struct {
	fault   string
	entries []cache.Entry
	result  []cache.Entry
	deleted []cache.Entry
}

var sharedList = &list{}

// A scratch is where every list with the fault shared_scratch gathers its answer. Each step is
// locked, which does not mend the fault but keeps the race detector from failing this test.
type scratch struct {
	mu      sync.Mutex
	entries []cache.Entry
}

var sharedScratch scratch

func (s *scratch) step(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *scratch) overlaps(dst, held []cache.Entry, r cache.Range) []cache.Entry {
	s.step(func() { s.entries = s.entries[:0] })
	for _, e := range held {
		if e.Range.Overlaps(r) {
			s.step(func() { s.entries = append(s.entries, e) })
		}
	}
	s.step(func() { dst = append(dst, s.entries...) })
	return dst
}

func init() {
	cache.Register(cache.Component{
		Name: "list", Help: "a list with a chosen fault", Params: []params.Decl{fault},
		New: func(set *params.Set) (cache.Driver, error) {
			if fault.Get(set) == "shared_state" {
				return sharedList, nil
			}
			return &list{fault: fault.Get(set)}, nil
		},
	})
}

func (l *list) Insert(e cache.Entry) error {
	switch {
	case l.fault == "replaces_equal":
		l.entries = slices.DeleteFunc(l.entries, func(held cache.Entry) bool { return held.Range == e.Range })
	case l.fault == "drops_repeat" && slices.Contains(l.entries, e):
		return nil
	case l.fault == "narrow_id":
		e.ID &= math.MaxUint32
	case l.fault == "evicts" && len(l.entries) == 1024:
		l.entries = l.entries[1:]
	case l.fault == "short_count" && len(l.entries) == 1<<16:
		l.entries = nil
	case l.fault == "misses_duplicates" && len(l.entries) > 20 && slices.Contains(l.entries, e):
		return nil
	}
	l.entries = append(l.entries, e)
	return nil
}

func (l *list) Delete(e cache.Entry) (bool, error) {
	i := slices.IndexFunc(l.entries, func(held cache.Entry) bool {
		return (held.Range == e.Range || l.fault == "deletes_by_id") && (held.ID == e.ID || l.fault == "deletes_by_range")
	})
	if i < 0 {
		return false, nil
	}
	l.entries = slices.Delete(l.entries, i, i+1)
	if l.fault == "keeps_deleted" {
		l.deleted = append(l.deleted, e)
	}
	if l.fault == "deletes_overlapping" {
		l.entries = slices.DeleteFunc(l.entries, func(held cache.Entry) bool { return held.Range.Overlaps(e.Range) })
	}
	return true, nil
}

func (l *list) Cover(r cache.Range) (cache.Entry, bool, error) {
	if l.fault == "panics_when_empty" {
		_ = l.entries[0]
	}
	for _, e := range slices.Backward(l.entries) {
		switch {
		case l.fault == "cover_stops_short" && e.Range.End == r.End:
		case l.fault == "cover_starts_late" && e.Range.Start == r.Start:
		case l.fault == "signed_addresses" && int64(e.Range.End) < int64(r.End):
		case e.Range.Covers(r), l.fault == "cover_is_overlap" && e.Range.Overlaps(r):
			return e, true, nil
		case l.fault == "cover_nearest_only" && e.Range.Start <= r.Start:
			return cache.Entry{}, false, nil
		}
	}
	return cache.Entry{}, false, nil
}

func (l *list) Overlaps(dst []cache.Entry, r cache.Range) ([]cache.Entry, error) {
	switch {
	case l.fault == "shared_scratch":
		return sharedScratch.overlaps(dst, l.entries, r), nil
	case l.fault == "overwrites_slice":
		dst = dst[:0]
	case l.fault == "reuses_result" && dst == nil:
		dst = l.result[:0]
	}
	for _, e := range l.entries {
		if e.Range.Overlaps(r) || l.fault == "touches_at_end" && e.Range.End == r.Start ||
			l.fault == "touches_at_start" && e.Range.Start == r.End {
			dst = append(dst, e)
			if l.fault == "first_overlap_only" {
				break
			}
		}
	}
	l.result = dst
	return dst, nil
}

func (l *list) Close() error {
	if l.fault == "leaves_goroutine" {
		go func() { select {} }()
	}
	l.entries = nil
	return nil
}

func TestSoundCachePasses(t *testing.T) { Run(t, "list") }

func TestBrokenCacheFailsTheCaseThatNamesItsFault(t *testing.T) {
	var all []suite.Fault
	for name, want := range caughtBy {
		all = append(all, suite.Fault{Component: name, Case: want})
	}
	suite.Catch(t, all, func(name string) []suite.Case { return cases("list", []params.Option{params.With(fault.Name(), name)}) },
		"DeletedEntriesCostNothing", "CloseLeavesNothing")
}

func TestMissingComponentFailsEveryCase(t *testing.T) {
	failed := 0
	suite.Run(t.Context(), cases("absent", nil), func(r suite.Result) {
		require.True(t, r.Failed)
		require.Contains(t, r.Messages[0], "absent")
		failed++
	})
	require.Len(t, behaviours, failed)
}
