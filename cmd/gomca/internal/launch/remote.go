package launch

import (
	"context"
	"fmt"

	"github.com/gomca/gomca/cmd/gomca/internal/observe"
	"github.com/gomca/gomca/framework/monitor"
)

// A remoteHost is what host 0's watcher knows of another host's ranks for a dump.
type remoteHost struct {
	asked  bool // and has yet to answer
	gone   bool
	answer []observe.Rank
}

// lostWith says how the ranks of a host that is gone have ended.
func lostWith(host int) string { return fmt.Sprintf("was lost with the launcher of host %d", host) }

// hear takes from another launcher's note what concerns the watcher.
func (w *watcher) hear(ctx context.Context, n note) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case n.Exited != nil:
		w.announceExitLocked(n.Exited)
	case n.Gone != nil:
		w.announceExitLocked(&monitor.Exited{Rank: w.cluster.spans[n.Host].First, How: lostWith(n.Host)})
		if h := w.remote[n.Host]; h != nil {
			h.gone = true
			w.wakeAsker()
		}
	case n.Lost != nil:
		w.noteLostLocked(*n.Lost, n.At)
	case n.Summary != nil:
		w.ranks[n.Summary.Rank].summary = n.Summary.Summary
	case n.Calls != nil:
		w.addCallsLocked(*n.Calls)
	case n.Answer != nil:
		w.remote[n.Host].asked, w.remote[n.Host].answer = false, n.Answer
		w.wakeAsker()
	case n.Ask:
		go func() {
			own := w.cluster.spans[w.cluster.host]
			w.cluster.send(note{Answer: w.ask(ctx)[own.First:own.End]})
		}()
	}
}

func (w *watcher) askHostsLocked() {
	for host, h := range w.remote {
		if !h.asked {
			h.asked = true
			w.cluster.links[host].put(note{Ask: true})
		}
	}
}

// hostAnswersLocked fills in the other hosts' ranks, and reports whether all hosts have answered.
func (w *watcher) hostAnswersLocked(ranks []observe.Rank) (complete bool) {
	complete = true
	for host, h := range w.remote {
		theirs := ranks[w.cluster.spans[host].First:w.cluster.spans[host].End]
		for i := range theirs {
			switch {
			case h.gone:
				theirs[i] = observe.Rank{Absence: lostWith(host), Left: true}
			case h.asked:
				theirs[i], complete = observe.Rank{Absence: fmt.Sprintf("is on host %d, whose launcher does not answer", host)}, false
			default:
				theirs[i] = h.answer[i]
			}
		}
	}
	return complete
}
