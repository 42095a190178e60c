package link

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/internal/list"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// A Handler is one protocol's state for one peer. Its methods are called under the
// link's receive lock.
type Handler interface {
	// Connected says that frames can now be sent.
	Connected()
	// Frame handles a frame, whose payload is lent for the call. An error ends the link.
	Frame(h transport.Header, payload []byte) error
	// Unreachable says that a dial failed, though the peer may be alive.
	Unreachable(cause error)
	// Gone says that the peer has closed or died. It is called again if a departure
	// of unknown kind proves to be a death.
	Gone(fate Fate)
	// Disconnecting says that the connection is about to close.
	Disconnecting()
}

// A MessageHandler is the handler of messages.
type MessageHandler interface {
	Handler
	// Sink returns the header of the pieces that it expects next, and where they go.
	Sink() (h transport.Header, dst []byte)
	// Filled says that so many bytes have been received straight into that place.
	Filled(n int)
	// Idle may start work that was left for a quiet moment, and reports whether it did.
	Idle() bool
}

// A Link is the way to one rank.
type Link struct {
	mesh     *Mesh
	rank     int
	source   progress.Source
	messages MessageHandler
	windows  Handler

	connected atomic.Bool // there is a connection, and the peer is not gone
	queued    atomic.Bool // a queue may have items
	fate      atomic.Pointer[Fate]

	// The receive lock guards these. In and out are one connection, except to this
	// rank itself. They are set under both locks, and are nil without a connection.
	recvMu    sync.Mutex
	in        transport.Conn
	next      polled
	filler    transport.Filler // nil if the connection is none
	direct    transport.Direct // likewise
	extractor transport.Extractor
	words     wordTable
	limits    Limits
	route     string
	counters  map[string]uint64 // the connection's, as it closed
	holds     int               // see Hold
	goodbye   goodbye

	// The send lock guards these.
	sendMu        sync.Mutex
	out           transport.Conn
	ordered, bulk list.List[Item]
	paused        bool // a Flush is under way, or Send has failed for good
	ended         bool // there will be no connection; set under the mesh's lock too
	scratch       []byte

	// The mesh's lock guards these.
	cancelDial  context.CancelFunc // nil unless we are dialling
	greeting    bool               // the dial has sent its hello, so the peer may be using it
	standby     *greeted           // the peer's own dial, while ours may still win
	adopted     bool               // there is or was a connection
	unreachable bool               // the latest dial failed
	finished    bool               // the peer has nothing more to say of who has closed
	answered    map[int]bool       // the ranks that it has told us it knows nothing of

	wake func() // source.Wake, made once
}

// Limits describes a connection.
type Limits struct {
	Credit int // the peer's window
	// A message begins and ends with a frame of at most Short bytes, and has frames
	// of at most Chunk between them.
	Short, Chunk int
	// As in [transport.Limits]. DirectMin is beyond any size if there are no direct copies.
	DirectMin, PullMin int
}

// SetHandlers is called before the mesh starts.
func (l *Link) SetHandlers(messages MessageHandler, windows Handler) {
	l.messages, l.windows = messages, windows
}

// Rank returns the peer's rank in the job.
func (l *Link) Rank() int { return l.rank }

// Lock takes the receive lock.
func (l *Link) Lock() { l.recvMu.Lock() }

// Unlock releases the receive lock.
func (l *Link) Unlock() { l.recvMu.Unlock() }

// Connected reports whether there is a connection to a peer that is not gone.
func (l *Link) Connected() bool { return l.connected.Load() }

// Limits needs the receive lock. They are zero before the link is connected.
func (l *Link) Limits() *Limits { return &l.limits }

// Route names the transport, once there has been a connection. It needs the receive lock.
func (l *Link) Route() string { return l.route }

// Activate has the link polled by every goroutine that waits.
func (l *Link) Activate() {
	if l.connected.Load() {
		l.source.Activate()
	}
}

// Counters returns the transport's own figures. It needs the receive lock.
func (l *Link) Counters() map[string]uint64 {
	counter, ok := l.out.(transport.Counter)
	if !ok {
		return maps.Clone(l.counters)
	}
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	counters := map[string]uint64{}
	counter.Count(func(name string, value uint64) { counters[name] = value })
	return counters
}

// One poll moves about pollBytes each way, so that it holds the lock briefly and
// other links get their turn. A frame counts frameCost more than its payload.
const (
	pollBytes = 256 << 10
	frameCost = 2 << 10
)

// Poll implements [progress.Pollable].
func (l *Link) Poll(until *progress.Event) (worked bool) {
	if !l.recvMu.TryLock() {
		return false
	}
	worked = l.poll(until)
	l.recvMu.Unlock()
	return worked
}

// Drain handles whatever has arrived by now, waiting for the lock if need be.
func (l *Link) Drain() {
	// A peer that keeps sending must not keep us here. No connection holds this much.
	for worked, polls := true, 0; worked && polls < 1024; polls++ {
		l.recvMu.Lock()
		worked = l.poll(&progress.Never)
		l.recvMu.Unlock()
	}
}

func (l *Link) poll(until *progress.Event) (worked bool) {
	for budget := pollBytes; budget > 0 && l.in != nil; budget -= frameCost {
		var h transport.Header
		var payload []byte
		var ok bool
		var err error
		if l.next.pending {
			h, payload, ok, err = l.next.take()
		} else if l.filler == nil {
			h, payload, ok, err = l.in.Poll()
		} else if n, idle := l.fill(); n > 0 {
			worked, budget = true, budget-n
			continue
		} else if !idle {
			h, payload, ok, err = l.in.Poll()
		}
		if ok {
			if kind := wire.KindOf(h); kind < wire.KindEager {
				err = l.onDepartureFrame(h, payload)
			} else if kind < wire.KindAccess {
				err = l.messages.Frame(h, payload)
			} else {
				err = l.windows.Frame(h, payload)
			}
			l.in.Release()
		} else if err == nil {
			break
		}
		if worked, budget = true, budget-len(payload); err != nil {
			l.end(err)
		}
		if until.Done() {
			break
		}
	}
	if l.queued.Load() && l.advanceQueues(true) {
		worked = true
	}
	if worked {
		l.source.NoteWork()
	}
	return worked
}

// fill receives pieces of a message straight into their place.
func (l *Link) fill() (n int, idle bool) {
	if h, dst := l.messages.Sink(); len(dst) > 0 {
		if n, idle = l.filler.Fill(h, dst); n > 0 {
			l.messages.Filled(n)
		}
	}
	return n, idle
}

// A polled is what the connection's Poll returned to somebody who left it for the handlers.
type polled struct {
	pending bool
	header  transport.Header
	payload []byte
	err     error
}

func (p *polled) take() (h transport.Header, payload []byte, ok bool, err error) {
	p.pending = false
	return p.header, p.payload, p.err == nil, p.err
}

// TryLock takes the receive lock, unless that is held.
func (l *Link) TryLock() bool { return l.recvMu.TryLock() }

// Bypass returns the connection, for a caller that holds the receive lock and would poll
// it by itself. It returns nil if the link has other work first. Whatever the caller gets
// from Poll, it either handles and releases, calling NoteWork, or gives to PutBack.
func (l *Link) Bypass() transport.Conn {
	if l.next.pending || l.queued.Load() {
		return nil
	}
	return l.in
}

// NoteWork keeps the link active for longer.
func (l *Link) NoteWork() { l.source.NoteWork() }

// PutBack leaves a frame or an error from Poll to be handled as usual.
func (l *Link) PutBack(h transport.Header, payload []byte, err error) {
	l.next = polled{true, h, payload, err}
	l.source.Activate()
}

// CopyOut is copy, for the payload of the frame that is being handled.
func (l *Link) CopyOut(dst, payload []byte) int {
	if len(payload) < extractMin {
		return copy(dst, payload)
	}
	return l.extractor.Extract(dst, payload)
}

// plainExtractor stands in for a connection that has no way of its own.
type plainExtractor struct{}

func (plainExtractor) Extract(dst, payload []byte) int { return lines.Read(dst, payload) }

// extractMin is the length below which nothing beats the built-in copy.
const extractMin = 256

// Arm implements [progress.Pollable].
func (l *Link) Arm() (armed bool) {
	if !l.recvMu.TryLock() {
		return false
	}
	defer l.recvMu.Unlock()
	if l.goodbye.said {
		l.closeIfUnused()
	}
	if l.in == nil {
		return true
	}
	// Writable is about the frame that Send last refused, so that is tried first.
	if l.next.pending || l.messages.Idle() || l.advanceQueues(true) || l.in.Arm(transport.Readable, l.wake) {
		return false
	}
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	return !l.queued.Load() || l.paused || !l.out.Arm(transport.Writable, l.wake)
}
