package cachetest

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

var behaviours = []struct {
	name  string
	check func(*fixture)
}{
	{"StartsEmpty", func(f *fixture) {
		f.lookUp(everything)
		f.lookUp(span(0, 1))
		f.delete(entry(0, 1, 0))
	}},
	{"CoverIsExactAtBothEnds", func(f *fixture) {
		f.insert(entry(4, 8, 1), entry(10, 11, 2))
		sweep(0, 13, f.cover)
	}},
	{"CoverNeedsOneWholeEntry", func(f *fixture) {
		f.insert(entry(0, 4, 1), entry(4, 8, 2), entry(6, 12, 3))
		sweep(0, 12, f.cover)
	}},
	{"CoverFindsALongEntryBehindShortOnes", func(f *fixture) {
		insertLongAndShort(f)
		sweep(90, 102, f.cover)
	}},
	{"OverlapsIsExactAtBothEnds", func(f *fixture) {
		f.insert(entry(4, 8, 1), entry(10, 11, 2))
		sweep(0, 13, f.overlaps)
	}},
	{"OverlapsMissesNothing", func(f *fixture) {
		insertLongAndShort(f)
		f.insert(entry(91, 99, 200), entry(93, 97, 201), entry(95, 110, 202))
		sweep(90, 102, f.overlaps)
		f.overlaps(everything)
	}},
	{"OverlapsAppendsToTheCallersSlice", overlapsAppends},
	{"OverlapsGivesAwayItsResult", overlapsGivesAway},
	{"KeepsEqualRangesApart", func(f *fixture) {
		f.insert(entry(2, 6, 1), entry(2, 6, 2), entry(2, 6, 3))
		drain(f, entry(2, 6, 2), entry(2, 6, 1), entry(2, 6, 3))
	}},
	{"KeepsEqualIDsApart", func(f *fixture) {
		f.insert(entry(0, 2, 7), entry(0, 4, 7), entry(3, 4, 7))
		drain(f, entry(0, 4, 7), entry(3, 4, 7), entry(0, 2, 7))
	}},
	{"HoldsARepeatedEntryTwice", func(f *fixture) {
		e := entry(2, 6, 1)
		f.insert(e, e)
		drain(f, e, e, e)
	}},
	{"DeleteNeedsTheSameRangeAndID", func(f *fixture) {
		f.insert(entry(2, 6, 1))
		drain(f, entry(2, 6, 2), entry(2, 5, 1), entry(2, 7, 1), entry(1, 6, 1), entry(3, 6, 1), entry(2, 6, 1))
	}},
	{"DeleteLeavesOverlappingEntries", func(f *fixture) {
		f.insert(entry(0, 8, 1), entry(2, 6, 2), entry(3, 4, 3), entry(5, 7, 4))
		drain(f, entry(2, 6, 2), entry(0, 8, 1), entry(5, 7, 4), entry(3, 4, 3))
	}},
	{"KeepsEveryBitOfAnID", func(f *fixture) {
		f.insert(entry(0, 1, 0), entry(1, 2, 1<<32), entry(2, 3, 1<<53+1), entry(3, 4, math.MaxUint64))
		drain(f, slices.Clone(f.model)...)
	}},
	{"SpansTheWholeAddressSpace", spansTheAddressSpace},
	{"InstancesShareNothing", func(f *fixture) {
		f.insert(entry(0, 4, 1))
		other := f.another()
		other.insert(entry(2, 8, 2))
		drain(other, entry(0, 4, 1))
		f.must(other.index.Close())
		drain(f, entry(2, 8, 2), entry(0, 4, 1))
	}},
	{"InstancesWorkAtTheSameTime", instancesWorkAtOnce},
	{"HoldsThousandsOfEntries", holdsThousands},
	{"CountsPastSixteenBits", countsPast16Bits},
	{"DeletedEntriesCostNothing", deletedEntriesCostNothing},
	{"CloseLeavesNothing", closeLeavesNothing},
	{"AgreesWithAModelOnRandomCalls", agreesOnRandomCalls},
}

var everything = span(0, math.MaxUint64)

func span(start, end uint64) cache.Range { return cache.Range{Start: start, End: end} }

func entry(start, end, id uint64) cache.Entry { return cache.Entry{Range: span(start, end), ID: id} }

// sweep asks about every range within lo to hi.
func sweep(lo, hi uint64, ask func(cache.Range)) {
	for start := lo; start < hi; start++ {
		for end := hi; end > start; end-- {
			ask(span(start, end))
		}
	}
}

// drain deletes the entries in turn, held or not, and checks all answers about
// addresses 0 to 8 before and after each.
func drain(f *fixture, entries ...cache.Entry) {
	sweep(0, 9, f.lookUp)
	for _, e := range entries {
		f.delete(e)
		sweep(0, 9, f.lookUp)
	}
}

// insertLongAndShort defeats a search that looks only at the nearest starts.
func insertLongAndShort(f *fixture) {
	f.insert(entry(0, 100, 0))
	for i := uint64(1); i < 100; i += 2 {
		f.insert(entry(i, i+1, i))
	}
}

func overlapsAppends(f *fixture) {
	mine, held := entry(90, 99, 9), entry(2, 6, 1)
	f.insert(held)
	for _, room := range []int{0, 4} {
		got, err := f.index.Overlaps(append(make([]cache.Entry, 0, 1+room), mine), span(0, 8))
		f.must(err)
		got, err = f.index.Overlaps(got, span(20, 30))
		f.must(err)
		if want := []cache.Entry{mine, held}; !slices.Equal(got, want) {
			f.Fatalf("Overlaps left %v in a slice that held %v, want %v", got, mine, want)
		}
	}
}

func overlapsGivesAway(f *fixture) {
	f.insert(entry(0, 2, 1), entry(4, 6, 2))
	got, err := f.index.Overlaps(nil, everything)
	f.must(err)
	before := slices.Clone(got)
	f.overlaps(span(4, 6))
	if !slices.Equal(got, before) {
		f.Fatalf("a later call changed the result of Overlaps from %v to %v", before, got)
	}
	clear(got)
	sweep(0, 7, f.lookUp)
}

// spansTheAddressSpace probes where narrow, signed or floating-point numbers
// and sums of addresses go wrong.
func spansTheAddressSpace(f *fixture) {
	edges := []uint64{4, 1 << 32, 1 << 53, 1 << 63, math.MaxUint64 - 4}
	probe := func() {
		f.lookUp(everything)
		for _, edge := range edges {
			sweep(edge-4, edge+4, f.lookUp)
		}
	}
	for _, edge := range edges {
		f.insert(entry(edge-4, edge-3, 1), entry(edge-1, edge+1, 2), entry(edge+3, edge+4, 3))
	}
	probe()
	f.insert(cache.Entry{Range: everything})
	probe()
	for _, e := range slices.Clone(f.model) {
		f.delete(e)
	}
	f.overlaps(everything)
}

func holdsThousands(f *fixture) {
	const n = 3000
	for i := range uint64(n / 2) { // one run ascends and the other descends
		f.insert(entry(2*i, 2*i+3, i), entry(2*(n-i), 2*(n-i)+3, n-i))
	}
	f.overlaps(everything)
	rng := rand.New(rand.NewPCG(1, 1)) //nolint:gosec // reproducible on purpose
	for len(f.model) > 0 {
		e := f.model[rng.IntN(len(f.model))]
		f.cover(e.Range)
		f.delete(e)
	}
	f.overlaps(everything)
}

func countsPast16Bits(f *fixture) {
	for i := range suite.PastSixteenBits(f.T, 1) {
		f.insert(entry(uint64(2*i), uint64(2*i+1), uint64(i)))
	}
	n := len(f.model)
	for _, e := range []cache.Entry{f.model[n-1], f.model[n/2], f.model[0]} {
		f.lookUp(e.Range)
		f.delete(e)
		f.lookUp(e.Range)
	}
}

func deletedEntriesCostNothing(f *fixture) {
	var next uint64
	suite.NoLeak(f.T, "500 Inserts and Deletes", 16, 64, func() {
		for range 500 {
			next++
			f.insert(entry(next, next+1, next))
			f.delete(entry(next, next+1, next))
		}
	})
}

func closeLeavesNothing(f *fixture) {
	suite.NoLeak(f.T, "opening, filling and closing an index", 16, 256, func() {
		other := f.another()
		for i := range uint64(1000) {
			f.must(other.index.Insert(entry(i, i+1, i)))
		}
		f.must(other.index.Close())
	})
}

func agreesOnRandomCalls(f *fixture) {
	const steps = 1000
	for seed, space := range []uint64{16, 1000, 1 << 47} {
		rng := rand.New(rand.NewPCG(uint64(seed), 2)) //nolint:gosec // reproducible on purpose
		random := func() cache.Range {
			start := rng.Uint64N(space)
			return span(start, start+1+rng.Uint64N(space>>rng.IntN(10)+1))
		}
		for step := range steps {
			insertsInTen := 7 - 5*step/steps // grow, then shrink
			e := cache.Entry{Range: random(), ID: rng.Uint64N(4)}
			switch roll := rng.IntN(10); {
			case roll < insertsInTen:
				f.insert(e)
			case roll < 9 && len(f.model) > 0:
				e = f.model[rng.IntN(len(f.model))]
				f.delete(e)
			default:
				f.delete(e)
			}
			f.lookUp(e.Range)
			f.lookUp(random())
		}
		for len(f.model) > 0 {
			f.delete(f.model[0])
		}
	}
}
