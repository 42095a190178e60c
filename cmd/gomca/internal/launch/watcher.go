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
	secret  string
	watch   monitor.Watch
	cluster *cluster

	mu     sync.Mutex
	conns  map[*rankConn]bool
	lostAt map[int]time.Time   // when a peer first found each rank gone
	exited *monitor.Exited     // the first
	ranks  []rankState         // of all hosts
	remote map[int]*remoteHost // by host; empty except on host 0
	trace  *observe.Trace      // nil if there is none, or no longer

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

// newWatcher returns the watcher for a job of size ranks. Host 0 decides what is watched, and the
// other hosts send it what their ranks say.
func newWatcher(cfg Config, cl *cluster, size int, secret string) (w *watcher, err error) {
	w = &watcher{
		secret: secret, watch: monitor.Watch{Status: cfg.DumpAfter > 0, Summary: cfg.Report}, cluster: cl, remote: map[int]*remoteHost{},
		ranks: make([]rankState, size), conns: map[*rankConn]bool{}, lostAt: map[int]time.Time{}, answered: make(chan struct{}, 1),
	}
	if cl.follows() {
		leader := cl.offers[0]
		w.watch = monitor.Watch{Status: leader.Dump, Summary: leader.Report}
		if leader.Trace {
			w.watch.MaxEvents = observe.EventsPerRank(size)
		}
		return w, nil
	}
	for host := 1; cl != nil && host < len(cl.spans); host++ {
		w.remote[host] = &remoteHost{}
	}
	if cfg.Trace != "" {
		if w.trace, err = observe.CreateTrace(cfg.Trace, size); err != nil {
			return nil, fmt.Errorf("--trace: %w", err)
		}
		w.watch.MaxEvents = observe.EventsPerRank(size)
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
	w.addCallsLocked(rankCalls{c.rank, c.open, true})
}

func (w *watcher) note(c *rankConn, m monitor.Message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case m.Lost != nil:
		earliest := w.noteLostLocked(m.Lost.Peer, m.Lost.At)
		if earliest {
			w.cluster.send(note{At: m.Lost.At, Lost: &m.Lost.Peer})
		}
	case m.Status != nil:
		c.asked, c.status = false, m.Status
		w.wakeAsker()
	case m.Summary != nil:
		w.ranks[c.rank].summary = observe.Add(c.earlier, *m.Summary)
		if w.cluster.follows() {
			w.cluster.send(note{Summary: &rankSummary{c.rank, w.ranks[c.rank].summary}})
		}
	case m.Trace != nil:
		w.addCallsLocked(rankCalls{c.rank, m.Trace.Ended, false})
		c.open = m.Trace.Open
	}
}

func (w *watcher) noteLostLocked(rank int, at time.Time) (earliest bool) {
	if before, known := w.lostAt[rank]; known && !at.Before(before) {
		return false
	}
	w.lostAt[rank] = at
	return true
}

func (w *watcher) wakeAsker() {
	select {
	case w.answered <- struct{}{}:
	default:
	}
}

func (w *watcher) addCallsLocked(calls rankCalls) {
	switch {
	case len(calls.Events) == 0:
	case w.cluster.follows():
		w.cluster.send(note{Calls: &calls})
	case w.trace != nil:
		w.trace.Add(calls.Rank, calls.Events, calls.Unfinished)
	}
}

// announceExitLocked tells our ranks of an exit on any host, if it is the first.
func (w *watcher) announceExitLocked(exited *monitor.Exited) {
	if w.exited != nil {
		return
	}
	w.exited = exited
	for c := range w.conns {
		if c.rank != exited.Rank {
			c.Send(monitor.Message{Exited: exited})
		}
	}
}

// noteExit returns once the rank's last messages have been read. If the process was a wrapper, the
// real rank may live on, so the wait is bounded.
func (w *watcher) noteExit(rank int, how string) {
	w.mu.Lock()
	var own []*rankConn
	w.ranks[rank].exit = how
	if w.exited == nil {
		w.announceExitLocked(&monitor.Exited{Rank: rank, How: how})
		w.cluster.send(note{Exited: w.exited})
	}
	for c := range w.conns {
		if c.rank == rank {
			own = append(own, c)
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

// began returns when the first of a failure's ranks is known to have left the job.
func (w *watcher) began(f failure) time.Time {
	first := f.at
	for rank := f.ranks.First; rank < f.ranks.End; rank++ {
		if at, ok := w.lost(rank); ok && at.Before(first) {
			first = at
		}
	}
	return first
}

// firstCause returns the failure that began first.
func (w *watcher) firstCause(failures []failure) failure {
	return slices.MinFunc(failures, func(a, b failure) int { return w.began(a).Compare(w.began(b)) })
}
