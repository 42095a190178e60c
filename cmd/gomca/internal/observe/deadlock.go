package observe

import (
	"slices"
	"time"

	"github.com/gomca/gomca/framework/monitor"
)

// A waitGraph holds, by rank, the calls of a rank that does nothing but wait. Any other rank may
// yet act, and has none.
type waitGraph [][]monitor.Call

// newWaitGraph takes a rank to be waiting only if none of its calls has begun or ended for a
// while, since the ranks answer at different moments.
func newWaitGraph(ranks []Rank, quiet time.Duration) waitGraph {
	g := make(waitGraph, len(ranks))
	for rank, r := range ranks {
		if s := r.Status; s != nil && s.Quiet >= quiet && s.MoreCalls == 0 && len(s.Calls) > 0 {
			g[rank] = s.Calls
		}
	}
	return g
}

// stuck returns the ranks that no rank can ever free. It leaves only their calls in the graph.
func (g waitGraph) stuck() (stuck []int) {
	for freed := true; freed; {
		freed = false
		for rank, calls := range g {
			if slices.ContainsFunc(calls, func(c monitor.Call) bool { return g.blocker(rank, c) < 0 }) {
				g[rank], freed = nil, true
			}
		}
	}
	for rank, calls := range g {
		if calls != nil {
			stuck = append(stuck, rank)
		}
	}
	return stuck
}

// blocker returns a rank from a need that only waiting ranks could meet, or -1 if the call has no such need.
func (g waitGraph) blocker(rank int, c monitor.Call) int {
	mayAct := func(peer int) bool { return peer < 0 || peer >= len(g) || g[peer] == nil }
	for _, need := range c.Needs {
		switch {
		case len(need) == 0 && !slices.ContainsFunc(g, func(calls []monitor.Call) bool { return calls == nil }):
			return (rank + 1) % len(g)
		case len(need) > 0 && !slices.ContainsFunc(need, mayAct):
			return need[(slices.Index(need, rank)+1)%len(need)]
		}
	}
	return -1
}

// cycles follows each stuck rank's oldest call, and returns the cycles that those lead to.
func (g waitGraph) cycles(stuck []int) (cycles [][]int) {
	visited := make([]bool, len(g))
	for _, rank := range stuck {
		var path []int
		for ; !visited[rank]; rank = g.blocker(rank, g[rank][0]) {
			visited[rank], path = true, append(path, rank)
		}
		if start := slices.Index(path, rank); start >= 0 {
			cycles = append(cycles, path[start:])
		}
	}
	return cycles
}
