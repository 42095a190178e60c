package launch

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gomca/gomca/cmd/gomca/internal/observe"
	"github.com/gomca/gomca/framework/monitor"
)

const (
	// answerTime is how long a dump waits for the ranks.
	answerTime = 2 * time.Second
	// minDumpGap is the least time between two looks at the ranks.
	minDumpGap = 100 * time.Millisecond
)

// dumpUntil looks at the ranks each time that a period has passed, and writes what is news.
func (w *watcher) dumpUntil(ctx context.Context, period time.Duration, write func(string)) {
	start, dumper := time.Now(), observe.Dumper{After: period}
	for pause := period; ; pause = max(period, minDumpGap) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		text := dumper.Dump(time.Since(start), func() []observe.Rank { return w.ask(ctx) })
		if text != "" && ctx.Err() == nil {
			write(text)
		}
	}
}

// ask returns what each rank is doing.
func (w *watcher) ask(ctx context.Context) []observe.Rank {
	w.mu.Lock()
	for c := range w.conns {
		if !c.asked { // or else a stopped rank would be sent more than its socket holds
			c.asked, c.status = true, nil
			c.Send(monitor.Message{Ask: true})
		}
	}
	w.askHostsLocked()
	w.mu.Unlock()
	limit := answerTime
	if len(w.remote) > 0 {
		limit += answerTime // the other hosts wait as long for their own ranks
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		ranks, complete := w.answers()
		if complete || ctx.Err() != nil {
			return ranks
		}
		select {
		case <-w.answered:
		case <-ctx.Done():
		}
	}
}

func (w *watcher) answers() (ranks []observe.Rank, complete bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ranks, complete = make([]observe.Rank, len(w.ranks)), true
	for i, rank := range w.ranks {
		switch {
		case rank.exit != "":
			ranks[i] = observe.Rank{Absence: rank.exit, Left: true}
		case rank.joined:
			ranks[i] = observe.Rank{Absence: "has called Close", Left: true}
		default:
			ranks[i].Absence = "has not called Init"
		}
	}
	for c := range w.conns {
		switch {
		case c.asked:
			ranks[c.rank].Absence, complete = "does not answer; it may be stopped", false
		case c.status == nil:
			ranks[c.rank].Absence = "has just called Init"
		}
		ranks[c.rank].Status, ranks[c.rank].Left = c.status, false
	}
	hostsComplete := w.hostAnswersLocked(ranks)
	return ranks, complete && hostsComplete
}

// drain waits until the ranks' last totals and calls have been read.
func (w *watcher) drain() {
	w.mu.Lock()
	conns := slices.Collect(maps.Keys(w.conns))
	w.mu.Unlock()
	if w.watch.Summary || w.watch.MaxEvents > 0 {
		awaitRead(conns, 5*answerTime)
	}
}

// finish ends the trace, and returns the text for the end of the job.
func (w *watcher) finish() (text string, err error) {
	if w.cluster.follows() {
		return "", nil
	}
	w.drain()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.trace != nil {
		if text, err = w.trace.Close(); err != nil {
			err = fmt.Errorf("--trace: %w", err)
		}
		w.trace = nil
	}
	if w.watch.Summary {
		summaries := make([]monitor.Summary, len(w.ranks))
		for i, rank := range w.ranks {
			summaries[i] = rank.summary
		}
		text += observe.Report(summaries)
	}
	return text, err
}
