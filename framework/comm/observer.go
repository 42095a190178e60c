package comm

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/framework/monitor"
)

// An observer keeps track of a rank's calls, for the flags --dump-after and --trace of gomca run.
// Without them there is none.
type observer struct {
	watch   monitor.Watch
	send    func(monitor.Message)
	sending sync.Mutex   // keeps the parts of the trace in order; taken before mu
	starts  atomic.Int64 // the Starts whose functions are running

	mu      sync.Mutex
	lanes   []*call // the calls in progress; nil where a lane is free
	free    []int   // lanes, the lowest last
	begun   uint64
	changed time.Time       // when a call last began or ended
	events  []monitor.Event // not yet sent
	traced  int
}

// requestObserver is the observer of the job that the launcher started. A Request does not know its job.
var requestObserver atomic.Pointer[observer]

// A call is a call of this package, from its start until it returns.
type call struct {
	name       string
	comm       *Comm // nil if it has none
	kind       callKind
	peer, tag  int
	size       int
	requests   []Request
	inStart    bool // the function of a Start is making it
	observer   *observer
	id         uint64
	lane       int
	start      time.Time
	returnPath [8]uintptr
}

type callKind uint8

const (
	otherCall      callKind = iota // it needs nothing of another rank's program
	requestCall                    // likewise, but it has a peer and a tag
	sendCall                       // it needs its peer, until its send has ended
	receiveCall                    // likewise, for a receive or a probe
	collectiveCall                 // it needs what its communicator's pending collective messages do
	waitAllCall                    // it needs what all its requests do
	waitAnyCall                    // it needs what one of its requests does
)

func (c *call) hasPeer() bool {
	return c.kind == requestCall || c.kind == sendCall || c.kind == receiveCall
}

func (c *Comm) beginMessage(name string, kind callKind, peer, tag, size int) *call {
	return c.observer.begin(&call{name: name, comm: c, kind: kind, peer: c.WorldRank(peer), tag: tag, size: size})
}

func (c *Comm) beginCollective(name string, size int) *call {
	return c.observer.begin(&call{name: name, comm: c, kind: collectiveCall, size: size})
}

func (o *observer) beginWait(name string, kind callKind, requests ...Request) *call {
	return o.begin(&call{name: name, kind: kind, requests: slices.Clone(requests)})
}

func (o *observer) beginOther(name string, size int) *call {
	return o.begin(&call{name: name, size: size})
}

func (o *observer) begin(c *call) *call {
	if o.watch.Status {
		runtime.Callers(3, c.returnPath[:])
		c.inStart = o.starts.Load() > 0 && onStack(runStartName)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if n := len(o.free) - 1; n >= 0 {
		c.lane, o.free = o.free[n], o.free[:n]
	} else {
		c.lane, o.lanes = len(o.lanes), append(o.lanes, nil)
	}
	o.begun++
	c.observer, c.id, c.start = o, o.begun, time.Now()
	o.lanes[c.lane], o.changed = c, c.start
	return c
}

// maxUnsent bounds the events that a rank holds.
const maxUnsent = 4096

func (c *call) end() {
	o := c.observer
	o.mu.Lock()
	o.lanes[c.lane], o.changed = nil, time.Now()
	place, _ := slices.BinarySearchFunc(o.free, c.lane, func(a, b int) int { return b - a })
	o.free = slices.Insert(o.free, place, c.lane)
	if o.traced < o.watch.MaxEvents {
		o.traced++
		o.events = append(o.events, c.event(o.changed))
	}
	full := len(o.events) >= maxUnsent
	o.mu.Unlock()
	if full {
		o.sendEvents()
	}
}

func (c *call) event(end time.Time) monitor.Event {
	// Both ends are read on one clock, so that the events of a lane never overlap.
	start := clockStart.UnixNano() + int64(c.start.Sub(clockStart))
	e := monitor.Event{Name: c.name, Lane: c.lane, Start: start, Duration: end.Sub(c.start), Bytes: c.size}
	if c.comm != nil {
		e.Communicator = c.comm.group.Number()
	}
	e.HasPeer, e.Peer, e.Tag = c.hasPeer(), c.peer, c.tag
	return e
}

var clockStart = time.Now()

func (o *observer) sendEvents() {
	o.sending.Lock()
	defer o.sending.Unlock()
	o.mu.Lock()
	trace := &monitor.Trace{Ended: o.events}
	o.events = nil
	for _, c := range o.lanes {
		if c != nil && len(trace.Open) < maxCalls {
			trace.Open = append(trace.Open, c.event(time.Now()))
		}
	}
	o.mu.Unlock()
	o.send(monitor.Message{Trace: trace})
}
