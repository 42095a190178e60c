package main

import (
	"fmt"
	"time"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// A timer runs one command of a case.
type timer interface {
	runs(benchCase) bool
	measure(benchCase, protocol.Command) (measurement, error)
}

// A measurement is what one timed loop took.
type measurement struct {
	elapsed  time.Duration
	cpu, lap time.Duration // zero if not measured
	path     string
}

// A series is one contender's rounds of one case.
type series struct {
	samples []float64 // nanoseconds per unit, by round
	cpu     []float64 // the same of CPU time, if measured
	path    string    // in the last round
	iters   int       // for the next round
}

const (
	maxGrowth = 32 // of the iteration count in one step, since a short run is a poor guide
	maxIters  = 1 << 30
)

// warmup returns how many iterations go untimed before a round. A communicator's first calls may
// take another path than its later ones, so a loop with collective calls makes at least 20.
func warmup(op protocol.Op, iters int) int {
	least := 1
	switch op {
	case protocol.Barrier, protocol.Ibarrier, protocol.Allreduce, protocol.Allgather, protocol.Alltoall, protocol.Bcast, protocol.Solver:
		least = 20
	}
	return max(iters/8+1, least)
}

// runRounds returns a series for each case and timer, indexed in that order. It is empty
// where the timer does not run the case. Before and after each turn in a round it calls between.
func runRounds(cases []benchCase, timers []timer, rounds int, roundTime time.Duration, progress func(done int), between func(caseIndex, round int)) ([][]series, error) {
	var seed uint32
	// step runs one round, and scales the next to last roundTime.
	step := func(c benchCase, t timer, s *series) (time.Duration, error) {
		seed++
		m, err := t.measure(c, protocol.Command{Workload: c.Workload, Iters: s.iters, Warmup: warmup(c.Workload.Op, s.iters), Seed: seed})
		if err != nil {
			return 0, fmt.Errorf("%s: %w", c.Name, err)
		}
		elapsed := max(m.elapsed, 1)
		iteration := float64(elapsed) / float64(s.iters)
		if m.lap > 0 {
			iteration = float64(m.lap)
		}
		s.samples = append(s.samples, iteration/float64(c.units))
		if m.cpu > 0 {
			s.cpu = append(s.cpu, float64(m.cpu)/float64(s.iters)/float64(c.units))
		}
		s.path = m.path
		elapsed += time.Duration(s.iters) * c.Workload.Pause
		scale := min(float64(roundTime)/float64(elapsed), maxGrowth)
		s.iters = min(max(int(float64(s.iters)*scale+0.5), 1), maxIters)
		return elapsed, nil
	}

	progress(0)
	defer progress(rounds)
	all := make([][]series, len(cases))
	entrants := make([][]int, len(cases)) // indexes of timers
	for i, c := range cases {
		all[i] = make([]series, len(timers))
		for k, t := range timers {
			if !t.runs(c) {
				continue
			}
			entrants[i] = append(entrants[i], k)
			// Calibrate, and throw those samples away.
			s := &all[i][k]
			s.iters = 1
			for elapsed := time.Duration(0); elapsed < roundTime/8 && s.iters < maxIters; {
				var err error
				if elapsed, err = step(c, t, s); err != nil {
					return nil, err
				}
			}
			s.samples, s.cpu = nil, nil
		}
	}
	for round := range rounds {
		progress(round)
		for i, c := range cases {
			between(i, round)
			for turn := range entrants[i] {
				k := entrants[i][(round+turn)%len(entrants[i])]
				if _, err := step(c, timers[k], &all[i][k]); err != nil {
					return nil, err
				}
				between(i, round)
			}
		}
	}
	return all, nil
}
