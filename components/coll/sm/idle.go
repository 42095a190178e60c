package sm

import (
	"sync"
	"time"
)

// idlePeriod is how long a communicator makes no call before its chunks go back.
const idlePeriod = 500 * time.Millisecond

// An idleWatch gives the chunks back to the system when the communicator has fallen idle.
//
// Each rank discards the two chunks that it would write next, which together are all of them. It needs
// no claim on them: no other rank can get beyond the first step of a new call without this one, and that
// step writes only the other rank's own chunk. It need only know that nobody is still reading the last
// call's, which the finished words say.
type idleWatch struct {
	module *module

	mu      sync.Mutex // held while the chunks are discarded
	entered uint64     // the first step of the latest call
	seen    uint64     // entered, when the timer last fired
	timer   *time.Timer
	running bool // the timer is
	closed  bool
}

// enter is called before a call writes anything.
func (w *idleWatch) enter(step uint64) {
	w.mu.Lock()
	w.entered = step
	if !w.running {
		w.running, w.timer = true, time.AfterFunc(idlePeriod, w.check)
	}
	w.mu.Unlock()
}

func (w *idleWatch) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return
	}
	m := w.module
	last := m.finished[m.rank].Load()
	idle := w.entered == w.seen && last >= w.entered
	for _, finished := range m.finished {
		idle = idle && finished.Load() >= last
	}
	if !idle {
		w.seen = w.entered
		w.timer.Reset(idlePeriod)
		return
	}
	m.shared.Discard(m.chunkOf(m.rank, last+1))
	m.shared.Discard(m.chunkOf(m.rank, last+2))
	w.running = false
}

func (w *idleWatch) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	if w.running {
		w.timer.Stop()
	}
}
