package main

import (
	"fmt"
	"slices"

	"github.com/gomca/gomca/testsuite/bench/internal/host"
)

// farLine is the time of one cache line, in nanoseconds, from which two cores count as far apart.
// Cores that share a cache are well under it.
const farLine = 100

// lineTimes holds samples of how long a cache line takes between two cores, in nanoseconds. The
// host of a virtual machine may move the cores at any time, and that changes every other figure.
type lineTimes []float64

// measure adds a sample, unless the machine cannot give one now.
func (l *lineTimes) measure() {
	if crossing, err := host.LineTime(); err == nil {
		*l = append(*l, float64(crossing))
	}
}

// distance says in one word how far apart the cores were.
func (l lineTimes) distance() string {
	switch {
	case len(l) == 0:
		return "unknown"
	case slices.Max(l) < farLine:
		return "near"
	case slices.Min(l) >= farLine:
		return "far"
	default:
		return "both"
	}
}

// String gives the distance and the range of the samples.
func (l lineTimes) String() string {
	if len(l) == 0 {
		return "unknown: timing a cache line needs Linux and two idle processors"
	}
	distance := l.distance()
	if distance == "both" {
		near, _ := slices.BinarySearch(slices.Sorted(slices.Values(l)), farLine)
		distance = fmt.Sprintf("near in %d of %d samples, far in the others", near, len(l))
	}
	return fmt.Sprintf("%s: a cache line crosses in %s to %s", distance, formatTime(slices.Min(l)), formatTime(slices.Max(l)))
}

// minRounds is the fewest rounds at one distance that get a row of their own.
const minRounds = 3

// summarizeByDistance returns a result for the rounds in which the cores stayed near, and one for those in
// which they stayed far. Lines has each round's samples. If neither distance has enough rounds, one result
// covers them all.
func summarizeByDistance(c benchCase, names []string, all []series, lines []lineTimes) (results []result) {
	for _, distance := range []string{"near", "far"} {
		var rounds []int
		for round, l := range lines {
			if l.distance() == distance {
				rounds = append(rounds, round)
			}
		}
		if len(rounds) < minRounds {
			continue
		}
		chosen := slices.Clone(all)
		for i, s := range chosen {
			chosen[i].samples, chosen[i].cpu = pick(s.samples, rounds), pick(s.cpu, rounds)
		}
		r := summarize(c, names, chosen)
		r.Line = slices.Concat(pick(lines, rounds)...)
		results = append(results, r)
	}
	if results == nil {
		results = []result{summarize(c, names, all)}
		results[0].Line = slices.Concat(lines...)
	}
	return results
}

// pick returns the elements of those rounds that have one.
func pick[T any](byRound []T, rounds []int) (picked []T) {
	for _, round := range rounds {
		if round < len(byRound) {
			picked = append(picked, byRound[round])
		}
	}
	return picked
}
