package observe

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/gomca/gomca/framework/monitor"
)

// Add returns the totals of a rank that has joined its job twice.
func Add(earlier, later monitor.Summary) monitor.Summary {
	later.Elapsed += earlier.Elapsed
	for i := range later.Waited {
		later.Waited[i] += earlier.Waited[i]
	}
	later.MessagesSent += earlier.MessagesSent
	later.BytesSent += earlier.BytesSent
	later.MessagesReceived += earlier.MessagesReceived
	later.BytesReceived += earlier.BytesReceived
	later.Paths, later.Collectives = union(earlier.Paths, later.Paths), union(earlier.Collectives, later.Collectives)
	return later
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// Report returns a table of the ranks' totals, and names the ranks that held up the others.
func Report(ranks []monitor.Summary) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RANK\tELAPSED\tWAITING\tSENT\tRECEIVED\tCOLLECTIVES\tCOPY PATHS")
	var unclosed []int
	level := listeners(ranks)
	for rank, s := range ranks {
		if !s.Closed {
			unclosed = append(unclosed, rank)
		}
		if s.Elapsed > 0 {
			fmt.Fprintf(table, "%d\t%v\t%v (%d%%)\t%s\t%s\t%s\t%s\n", rank, round(s.Elapsed), round(s.Waited[level]), 100*s.Waited[level]/s.Elapsed,
				traffic(s.MessagesSent, s.BytesSent), traffic(s.MessagesReceived, s.BytesReceived),
				cmp.Or(strings.Join(s.Collectives, ","), "-"), strings.Join(s.Paths, " "))
		}
	}
	_ = table.Flush() // a strings.Builder never fails
	if len(unclosed) > 0 {
		fmt.Fprintf(&text, "gomca run: %s did not call Close, so the figures stop early or are missing\n", monitor.Ranks(unclosed))
	}
	return text.String() + nameSlow(ranks, level)
}

// listeners returns how many goroutines of every rank wait nearly all the time, beside others that
// wait less. They would hide the differences between the ranks.
func listeners(ranks []monitor.Summary) (n int) {
	for n+1 < len(ranks[0].Waited) &&
		!slices.ContainsFunc(ranks, func(s monitor.Summary) bool { return s.Waited[n] < s.Elapsed*9/10 }) &&
		slices.ContainsFunc(ranks, func(s monitor.Summary) bool { return s.Waited[n+1] > s.Elapsed/10 }) {
		n++
	}
	return n
}

func traffic(messages, bytes uint64) string {
	size, unit := float64(bytes), 0
	for ; size >= 1000 && unit < 4; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%d (%.3g %s)", messages, size, [...]string{"B", "KiB", "MiB", "GiB", "TiB"}[unit])
}

// minExtra is above what the scheduler alone does to a short job.
const minExtra = 50 * time.Millisecond

// nameSlow names the ranks that were busy for at least twice as long as the median rank, if
// the difference matters. A rank that merely shares a core with a far slower one is not named.
func nameSlow(ranks []monitor.Summary, level int) string {
	var busy []time.Duration
	for _, s := range ranks {
		if s.Elapsed > 0 {
			busy = append(busy, s.Elapsed-s.Waited[level])
		}
	}
	if len(busy) < 2 {
		return ""
	}
	slices.Sort(busy)
	median := busy[(len(busy)-1)/2]
	var slow []int
	for rank, s := range ranks {
		if extra := s.Elapsed - s.Waited[level] - median; extra >= median && extra > max(s.Elapsed/10, minExtra, (busy[len(busy)-1]-median)/2) {
			slow = append(slow, rank)
		}
	}
	switch len(slow) {
	case 0:
		return ""
	case 1:
		return fmt.Sprintf("gomca run: rank %d is slow: it was busy for %v, and the median rank for %v\n", slow[0], round(busy[len(busy)-1]), round(median))
	}
	return fmt.Sprintf("gomca run: %s are slow: they were busy for up to %v, and the median rank for %v\n", monitor.Ranks(slow), round(busy[len(busy)-1]), round(median))
}
