package launch

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gomca/gomca/cmd/gomca/internal/observe"
	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/monitor"
	"github.com/gomca/gomca/framework/value"
)

const (
	tagClock = iota
	tagNote
)

// flushTime bounds the wait for a launcher to take our last notes.
const flushTime = 5 * time.Second

// A cluster carries notes between the launchers of a job. Every other host has one link, to host 0,
// which passes on the news that all must hear. A link keeps its notes in order, and sending never
// waits. On a single host the cluster is nil, and sends nothing.
type cluster struct {
	comm   *comm.Comm
	host   int
	offers []offer       // by host
	spans  []span        // by host
	size   int           // of the ranks' job
	offset time.Duration // host 0's clock minus ours

	links              map[int]*link   // by host
	ctx                context.Context // ends at close
	stop               context.CancelFunc
	senders, receivers sync.WaitGroup
}

// A span is the ranks from First up to, but not including, End.
type span struct{ First, End int }

// A note has Host and one other field set, and At where its time matters. Between hosts, times are
// by host 0's clock.
type note struct {
	Host int // the one that it is about
	At   time.Time

	// News for every launcher.
	Failure *rankFailure
	Abort   *fault // the host cannot go on, which is no rank's fault
	Gone    *fault // its launcher has died, or cannot be reached
	Signal  string // its launcher has got this signal
	Kill    bool   // and then a second request to stop
	Exited  *monitor.Exited
	Lost    *int // a rank that a peer has found gone

	// For host 0.
	Answer  []observe.Rank
	Summary *rankSummary
	Calls   *rankCalls
	Done    *outcome // the host's ranks have finished

	// From host 0.
	Ask     bool
	Verdict *outcome // all ranks have finished
}

type (
	rankFailure struct {
		Rank  int
		Fault *fault
	}
	rankSummary struct {
		Rank    int
		Summary monitor.Summary
	}
	rankCalls struct {
		Rank       int
		Events     []monitor.Event
		Unfinished bool
	}
	outcome struct{ Fault *fault } // nil for success
)

func (n *note) isNews() bool {
	return n.Failure != nil || n.Abort != nil || n.Gone != nil || n.Signal != "" || n.Kill || n.Exited != nil || n.Lost != nil
}

// shifted returns the note by a clock that is d ahead.
func (n note) shifted(d time.Duration) note {
	n.At = n.At.Add(d)
	if n.Calls != nil {
		calls := *n.Calls
		calls.Events = slices.Clone(calls.Events)
		for i := range calls.Events {
			calls.Events[i].Start += int64(d)
		}
		n.Calls = &calls
	}
	return n
}

// A link holds the notes that have yet to be sent to one host.
type link struct {
	mu     sync.Mutex
	queue  []note
	closed bool
	wake   chan struct{}
}

func (l *link) put(n note) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.queue = append(l.queue, n)
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
}

func (l *link) take() (notes []note) {
	l.mu.Lock()
	defer l.mu.Unlock()
	notes, l.queue = l.queue, nil
	return notes
}

func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.closed = true
		close(l.wake)
	}
}

// follows reports whether this launcher is one of several, and not host 0's.
func (cl *cluster) follows() bool { return cl != nil && cl.host != 0 }

// open makes the links, and starts to send what is put on them.
func (cl *cluster) open() {
	ctx, stop := context.WithCancel(context.Background())
	cl.ctx, cl.stop, cl.links = ctx, stop, map[int]*link{}
	for host := range cl.offers {
		if (host == 0) != (cl.host == 0) {
			cl.links[host] = &link{wake: make(chan struct{}, 1)}
		}
	}
	for host, l := range cl.links {
		cl.senders.Go(func() {
			defer l.close()
			for range l.wake {
				for _, n := range l.take() {
					if err := value.Send(ctx, cl.comm, host, tagNote, n.shifted(cl.offset)); err != nil {
						return // the receiver reports the loss
					}
				}
			}
		})
	}
}

// listen calls hear with each note that comes, from a goroutine for each link, and with a Gone note
// when a link fails. The context that hear gets ends at close.
func (cl *cluster) listen(hear func(context.Context, note)) {
	for host := range cl.links {
		cl.receivers.Go(func() { cl.receive(cl.ctx, host, hear) })
	}
}

func (cl *cluster) receive(ctx context.Context, host int, hear func(context.Context, note)) {
	for done := false; ; {
		n, _, err := value.Recv[note](ctx, cl.comm, host, tagNote)
		switch {
		case ctx.Err() != nil, err != nil && done: // a host whose ranks have finished is not missed
			return
		case err != nil:
			text := fmt.Sprintf("the launcher of host %d has died or cannot be reached (%v)", host, withoutRank(err))
			n = note{Host: host, At: time.Now(), Gone: &fault{text, 1}}
		default:
			n = n.shifted(-cl.offset)
		}
		if n.isNews() {
			cl.sendExcept(host, n)
		}
		hear(ctx, n)
		if err != nil || n.Verdict != nil {
			return
		}
		done = done || n.Done != nil
	}
}

// send sends a note about this host on every link.
func (cl *cluster) send(n note) {
	if cl != nil {
		n.Host = cl.host
		cl.sendExcept(cl.host, n)
	}
}

func (cl *cluster) sendExcept(except int, n note) {
	for host, l := range cl.links {
		if host != except {
			l.put(n)
		}
	}
}

// close sends what is queued, and leaves the launchers' job.
func (cl *cluster) close() {
	for _, l := range cl.links {
		l.close()
	}
	defer time.AfterFunc(flushTime, cl.stop).Stop()
	cl.senders.Wait()
	cl.stop()
	cl.receivers.Wait()
	_ = cl.comm.Close()
}
