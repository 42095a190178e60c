package sm

import (
	"sync"
	"sync/atomic"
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
	// Entered is the first step of the latest call, or 0 while the timer is stopped. The timer claims the
	// chunks by setting it to 0, and a call that finds that waits for mu.
	entered atomic.Uint64

	mu     sync.Mutex // held while the chunks are discarded
	seen   uint64     // entered, when the timer last fired
	timer  *time.Timer
	closed bool
}

// enter is called before a call writes anything.
func (w *idleWatch) enter(step uint64) {
	if before := w.entered.Swap(step); before == 0 {
		w.start()
	}
}

func (w *idleWatch) start() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(idlePeriod, w.check)
}

// check runs on the timer. It discards the chunks if no call has begun since it last ran, and every rank
// has finished the one before.
func (w *idleWatch) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return
	}
	m := w.module
	last := m.finished[m.rank].Load()
	idle := last >= w.seen
	for _, finished := range m.finished {
		idle = idle && finished.Load() >= last
	}
	claimed := idle && w.entered.CompareAndSwap(w.seen, 0)
	if !claimed {
		w.seen = w.entered.Load()
		w.timer.Reset(idlePeriod)
		return
	}
	m.shared.Discard(m.chunkOf(m.rank, last+1))
	m.shared.Discard(m.chunkOf(m.rank, last+2))
}

func (w *idleWatch) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	if w.timer != nil {
		w.timer.Stop()
	}
}
