package launch

import (
	"crypto/subtle"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gomca/gomca/cmd/gomca/internal/observe"
	"github.com/gomca/gomca/framework/monitor"
)

// A watcher is the launcher's end of package monitor. It is safe for concurrent use.
type watcher struct {
	secret string
	watch  monitor.Watch

	mu     sync.Mutex
	conns  map[*rankConn]bool
	lostAt map[int]time.Time // when a peer first found each rank gone
	exited *monitor.Exited   // the first
	ranks  []rankState
	trace  *observe.Trace // nil if there is none, or no longer

	answered chan struct{} // a status has come
}

type rankState struct {
	joined  bool   // it has called Init
	exit    string // how it ended
	summary monitor.Summary
}

type rankConn struct {
	*monitor.Conn
	rank    int
	earlier monitor.Summary // of the rank's earlier connections
	done    chan struct{}   // closed when all that it sent has been read

	asked  bool // and has yet to answer
	status *monitor.Status
	open   []monitor.Event // its calls that had not ended when it last said
}

func newWatcher(cfg Config, secret string) (w *watcher, err error) {
	w = &watcher{
		secret: secret, watch: monitor.Watch{Status: cfg.DumpAfter > 0, Summary: cfg.Report},
		ranks: make([]rankState, cfg.N), conns: map[*rankConn]bool{}, lostAt: map[int]time.Time{}, answered: make(chan struct{}, 1),
	}
	if cfg.Trace != "" {
		if w.trace, err = observe.CreateTrace(cfg.Trace, cfg.N); err != nil {
			return nil, fmt.Errorf("--trace: %w", err)
		}
		w.watch.MaxEvents = w.trace.PerRank()
	}
	return w, nil
}

func (w *watcher) serve(conn *monitor.Conn) {
	defer conn.Close()
	first, _ := conn.Receive()
	hello := first.Hello
	if hello == nil || hello.Rank < 0 || hello.Rank >= len(w.ranks) || subtle.ConstantTimeCompare([]byte(hello.Secret), []byte(w.secret)) != 1 {
		return
	}
	w.mu.Lock()
	c := &rankConn{Conn: conn, rank: hello.Rank, earlier: w.ranks[hello.Rank].summary, done: make(chan struct{})}
	defer close(c.done)
	w.conns[c], w.ranks[c.rank].joined = true, true
	c.Send(monitor.Message{Watch: w.watch, Exited: w.exited})
	w.mu.Unlock()
	for m, ok := c.Receive(); ok; m, ok = c.Receive() {
		w.note(c, m)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.conns, c)
	if w.trace != nil {
		w.trace.Add(c.rank, c.open, true)
	}
}

func (w *watcher) note(c *rankConn, m monitor.Message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case m.Lost != nil:
		if at, known := w.lostAt[m.Lost.Peer]; !known || m.Lost.At.Before(at) {
			w.lostAt[m.Lost.Peer] = m.Lost.At
		}
	case m.Status != nil:
		c.asked, c.status = false, m.Status
		select {
		case w.answered <- struct{}{}:
		default:
		}
	case m.Summary != nil:
		w.ranks[c.rank].summary = observe.Add(c.earlier, *m.Summary)
	case m.Trace != nil && w.trace != nil:
		w.trace.Add(c.rank, m.Trace.Ended, false)
		c.open = m.Trace.Open
	}
}

// noteExit returns once the rank's last messages have been read. If the process was a wrapper, the
// real rank may live on, so the wait is bounded.
func (w *watcher) noteExit(rank int, how string) {
	w.mu.Lock()
	var own []*rankConn
	w.ranks[rank].exit = how
	first := w.exited == nil
	if first {
		w.exited = &monitor.Exited{Rank: rank, How: how}
	}
	for c := range w.conns {
		if c.rank == rank {
			own = append(own, c)
		} else if first {
			c.Send(monitor.Message{Exited: w.exited})
		}
	}
	w.mu.Unlock()
	awaitRead(own, lingerTime)
}

func awaitRead(conns []*rankConn, limit time.Duration) {
	timeout := time.After(limit)
	for _, c := range conns {
		select {
		case <-c.done:
		case <-timeout:
			return
		}
	}
}

// lost reports whether a peer has found a rank gone, and when.
func (w *watcher) lost(rank int) (time.Time, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	at, ok := w.lostAt[rank]
	return at, ok
}

// firstCause returns the failure of the rank that left the job first.
func (w *watcher) firstCause(failures []failure) *RankError {
	left := func(f failure) time.Time {
		if at, ok := w.lost(f.Rank); ok && at.Before(f.at) {
			return at
		}
		return f.at
	}
	return slices.MinFunc(failures, func(a, b failure) int { return left(a).Compare(left(b)) }).RankError
}
