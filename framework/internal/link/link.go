package link

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"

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
	// Eager takes the place of Frame for a frame of that kind. It may go on to those that
	// follow, by [Link.Next], until the event is done. It returns how many bytes it has handled.
	Eager(h transport.Header, payload []byte, until *progress.Event) (bytes int)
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
	loan      loan
	filler    transport.Filler // nil if the connection is none
	direct    transport.Direct // likewise
	extractor transport.Extractor
	words     wordTable
	limits    Limits
	route     string
	variants  []string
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
	inquiring   bool               // it has failed, and we are finding out why
	finished    bool               // the peer has nothing more to say of who has closed

	answers map[int]wire.RankState // what it has said of ranks that it does not know to have gone

	wake func() // source.Wake, made once
}

// Limits describes a connection.
type Limits struct {
	Credit int // the peer's window
	// A message begins and ends with a frame of at most Short bytes, and has frames
	// of at most Chunk between them.
	Short, Chunk int
	// As in [transport.Limits]. DirectMin is beyond any size if there are no direct copies.
	DirectMin, PullMin, KeepBytes, KeepWindows int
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
	if !l.source.Active() {
		l.activate()
	}
}

//go:noinline
func (l *Link) activate() {
	if l.connected.Load() {
		l.source.Activate()
	}
}

// Counters returns the transport's own figures. It needs the receive lock.
func (l *Link) Counters() map[string]uint64 {
	counter, ok := transport.As[transport.Counter](l.out)
	if !ok {
		return maps.Clone(l.counters)
	}
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	counters := map[string]uint64{}
	counter.Count(func(name string, value uint64) { counters[name] = value })
	return counters
}
