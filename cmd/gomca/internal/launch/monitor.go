package launch

import (
	"crypto/subtle"
	"slices"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/monitor"
)

// A watcher is the launcher's end of package monitor. It is safe for concurrent use.
type watcher struct {
	secret string

	mu     sync.Mutex
	conns  map[*rankConn]bool
	lostAt map[int]time.Time // when a peer first found each rank gone
	exited *monitor.Exited   // the first
	size   int
}

type rankConn struct {
	*monitor.Conn
	rank int
	done chan struct{} // closed when all that it sent has been read
}

func newWatcher(size int, secret string) *watcher {
	return &watcher{secret: secret, size: size, conns: map[*rankConn]bool{}, lostAt: map[int]time.Time{}}
}

func (w *watcher) serve(conn *monitor.Conn) {
	defer conn.Close()
	first, _ := conn.Receive()
	hello := first.Hello
	if hello == nil || hello.Rank < 0 || hello.Rank >= w.size || subtle.ConstantTimeCompare([]byte(hello.Secret), []byte(w.secret)) != 1 {
		return
	}
	c := &rankConn{conn, hello.Rank, make(chan struct{})}
	defer close(c.done)
	w.mu.Lock()
	w.conns[c] = true
	c.Send(monitor.Message{Exited: w.exited})
	w.mu.Unlock()
	for m, ok := c.Receive(); ok; m, ok = c.Receive() {
		w.note(m)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.conns, c)
}

func (w *watcher) note(m monitor.Message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if m.Lost != nil {
		if at, known := w.lostAt[m.Lost.Peer]; !known || m.Lost.At.Before(at) {
			w.lostAt[m.Lost.Peer] = m.Lost.At
		}
	}
}

// noteExit returns once the rank's last messages have been read. If the process was a wrapper, the
// real rank may live on, so the wait is bounded.
func (w *watcher) noteExit(rank int, how string) {
	w.mu.Lock()
	var own []*rankConn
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
	for _, c := range own {
		select {
		case <-c.done:
		case <-time.After(lingerTime):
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
