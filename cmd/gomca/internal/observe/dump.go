// Package observe turns what the ranks of a job say about themselves into the dump, the report and
// the trace of gomca run.
package observe

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gomca/gomca/framework/monitor"
)

// A Rank is what is known of one rank at the time of a dump.
type Rank struct {
	Status *monitor.Status
	// Absence says why there is no Status. It completes "rank 3 ...".
	Absence string
	// Left says that it has exited or closed.
	Left bool
}

// A Dumper decides which dumps are worth showing. The first is. A later one is if it has a new
// deadlock, or a new call that has waited for After.
type Dumper struct {
	After time.Duration

	shown      map[callID]bool
	deadlocked []int
}

type callID struct {
	rank int
	id   uint64
}

// maxShown bounds the calls of one rank that a dump shows.
const maxShown = 8

// Dump returns the text for a job that has run for some time, or nothing. Look asks the ranks what they
// are doing. It is called a second time if there seems to be a deadlock.
func (d *Dumper) Dump(elapsed time.Duration, look func() []Rank) string {
	ranks, quiet := look(), min(d.After/4, time.Second)
	graph := newWaitGraph(ranks, quiet)
	if suspects := graph.stuck(); len(suspects) > 0 {
		first := ranks
		ranks = look()
		graph = newWaitGraph(ranks, quiet)
		graph.keepUnchanged(first, ranks)
	}
	stuck := graph.stuck()
	news := d.shown == nil || len(stuck) > 0 && !slices.Equal(stuck, d.deadlocked)
	shown := map[callID]bool{}
	for rank, r := range ranks {
		if r.Status == nil {
			continue
		}
		for _, call := range r.Status.Calls {
			id := callID{rank, call.ID}
			shown[id] = true
			news = news || call.Waited >= d.After && !d.shown[id]
		}
	}
	if !news {
		return ""
	}
	d.shown, d.deadlocked = shown, stuck

	var text strings.Builder
	fmt.Fprintf(&text, "gomca run: what the ranks are doing after %v:\n", round(elapsed))
	for rank, r := range ranks {
		writeRank(&text, rank, r)
	}
	for _, cycle := range graph.cycles(stuck) {
		fmt.Fprintf(&text, "gomca run: deadlock: rank %d waits for ", cycle[0])
		for _, rank := range cycle[1:] {
			fmt.Fprintf(&text, "rank %d, which waits for ", rank)
		}
		fmt.Fprintf(&text, "rank %d\n", cycle[0])
		stuck = slices.DeleteFunc(slices.Clone(stuck), func(rank int) bool { return slices.Contains(cycle, rank) })
	}
	if len(stuck) > 0 {
		fmt.Fprintf(&text, "gomca run: the deadlock also holds up %s\n", monitor.Ranks(stuck))
	}
	return text.String()
}

func writeRank(text *strings.Builder, rank int, r Rank) {
	if r.Status == nil {
		fmt.Fprintf(text, "  rank %d %s\n", rank, r.Absence)
		return
	}
	calls := r.Status.Calls
	if len(calls) == 0 {
		fmt.Fprintf(text, "  rank %d is not waiting; it last sent, received or waited %v ago\n", rank, round(r.Status.Quiet))
	}
	for _, call := range calls[:min(len(calls), maxShown)] {
		fmt.Fprintf(text, "  rank %d has waited %v in %s, at %s\n", rank, round(call.Waited), call.Text, call.Caller)
		for _, line := range call.Details {
			fmt.Fprintf(text, "      %s\n", line)
		}
	}
	if more := max(len(calls)-maxShown, 0) + r.Status.MoreCalls; more > 0 {
		fmt.Fprintf(text, "  rank %d is in %d more calls\n", rank, more)
	}
	for _, line := range r.Status.Unmatched {
		fmt.Fprintf(text, "      %s\n", line)
	}
}

// round keeps three digits.
func round(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
