package collective

import (
	"slices"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/progress"
)

// A watch is a wait for a word of shared memory.
type watch struct {
	word     *atomic.Uint64
	value    uint64
	messages *p2p.TagSpace // once that has failed, the word may never come
	over     progress.Event
}

// A watcher is the source of a rank's watches, so that they are polled beside its links, by the same policy.
// Nothing can wake it. So when it is armed it ends the watches, and their callers sleep in receives.
type watcher struct {
	poller  *progress.Poller
	source  progress.Source
	watches []*watch
}

func (w *watcher) Poll(*progress.Event) (worked bool) {
	for _, watch := range w.watches {
		if !watch.over.Done() && (watch.word.Load() >= watch.value || watch.messages.Err() != nil) {
			w.poller.Complete(&watch.over)
			worked = true
		}
	}
	return worked
}

func (w *watcher) Arm() (armed bool) {
	for _, watch := range w.watches {
		w.poller.Complete(&watch.over)
	}
	return len(w.watches) == 0
}

func (*watcher) Disarm() {}

// Watch implements [coll.Network]. It spins outside the monitor, since a word needs no lock. A failure merely
// ends it, and the receive that follows reports that.
func (n *network) Watch(word *atomic.Uint64, value uint64) {
	j := n.job
	if n.pacer.Due() { // calls that never get beyond the spin must still serve the rank's peers
		j.Poller.DoAndServe(func() {})
	}
	var wait progress.Wait
	for wait.Next(j.Policy) == progress.Spin {
		if word.Load() >= value {
			return
		}
	}
	j.Poller.Do(func() {
		w := &j.watcher
		n.watch = watch{word: word, value: value, messages: n.messages}
		w.watches = append(w.watches, &n.watch)
		w.source.Activate()
		_ = j.Poller.Await(n.ctx, &n.watch.over)
		i := slices.Index(w.watches, &n.watch)
		w.watches = slices.Delete(w.watches, i, i+1)
	})
}
