package observe

import (
	"slices"
	"time"

	"github.com/gomca/gomca/framework/monitor"
)

// A waitGraph says which ranks wait for which.
type waitGraph struct {
	// calls holds those of each rank that does nothing but wait. Other ranks have none.
	calls [][]monitor.Call
	left  []bool
	all   []int
}

// newWaitGraph takes a rank to be waiting only if none of its calls has begun or ended for a while.
func newWaitGraph(ranks []Rank, quiet time.Duration) waitGraph {
	g := waitGraph{calls: make([][]monitor.Call, len(ranks))}
	for rank, r := range ranks {
		g.left, g.all = append(g.left, r.Left), append(g.all, rank)
		if s := r.Status; s != nil && s.Quiet >= quiet && s.MoreCalls == 0 && len(s.Calls) > 0 {
			g.calls[rank] = s.Calls
		}
	}
	return g
}

// keepUnchanged leaves only the ranks whose statuses are the same in two looks, one after the other.
//
// The ranks answer at different moments, so one look can show a rank waiting for a message that
// another has sent by the time that it answers. A rank that has the same calls in both looks, and has
// sent and received nothing between them, was waiting at the moment when the first look ended. So
// a cycle of such ranks existed all at once.
func (g waitGraph) keepUnchanged(first, second []Rank) {
	same := func(a, b monitor.Call) bool { return a.ID == b.ID && slices.EqualFunc(a.Needs, b.Needs, slices.Equal) }
	for rank := range g.calls {
		a, b := first[rank].Status, second[rank].Status
		if a == nil || b == nil || a.Messages != b.Messages || !slices.EqualFunc(a.Calls, b.Calls, same) {
			g.calls[rank] = nil
		}
	}
}

// stuck returns the ranks that no rank can ever free. It leaves only their calls in the graph.
func (g waitGraph) stuck() (stuck []int) {
	for freed := true; freed; {
		freed = false
		for rank, calls := range g.calls {
			if slices.ContainsFunc(calls, func(c monitor.Call) bool { return g.blocker(rank, c) < 0 }) {
				g.calls[rank], freed = nil, true
			}
		}
	}
	for rank, calls := range g.calls {
		if calls != nil {
			stuck = append(stuck, rank)
		}
	}
	return stuck
}

// blocker returns a rank from a need that only waiting ranks could meet, or -1 if the call has no such need.
func (g waitGraph) blocker(rank int, c monitor.Call) int {
	mayAct := func(peer int) bool { return peer < 0 || peer >= len(g.calls) || g.calls[peer] == nil && !g.left[peer] }
	for _, need := range c.Needs {
		if len(need) == 0 {
			need = g.all
		}
		if slices.ContainsFunc(need, mayAct) {
			continue
		}
		// If all have left, the call fails. The rank itself is the last choice.
		for i, first := 0, slices.Index(need, rank)+1; i < len(need); i++ {
			if peer := need[(first+i)%len(need)]; !g.left[peer] {
				return peer
			}
		}
	}
	return -1
}

// cycles follows each stuck rank's oldest call, and returns the cycles that those lead to.
func (g waitGraph) cycles(stuck []int) (cycles [][]int) {
	visited := make([]bool, len(g.calls))
	for _, rank := range stuck {
		var path []int
		for ; !visited[rank]; rank = g.blocker(rank, g.calls[rank][0]) {
			visited[rank], path = true, append(path, rank)
		}
		if start := slices.Index(path, rank); start >= 0 {
			cycles = append(cycles, path[start:])
		}
	}
	return cycles
}
