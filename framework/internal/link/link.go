package link

import (
	"context"
	"maps"
	"time"

	"github.com/gomca/gomca/framework/internal/list"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// A Handler is one protocol's state for one peer. Its methods never leave the monitor.
type Handler interface {
	// Connected says that frames can now be sent.
	Connected()
	// Frame handles a frame, whose payload is lent for the call. An error ends the link.
	Frame(h transport.Header, payload []byte) error
	// Unreachable says that a dial failed, though the peer may be alive.
	Unreachable(cause error)
	// Gone says that the peer has closed or died. If it left open which, it is called
	// again once that is known.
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
	// Silent follows [Link.WatchForSilence]. It reports whether the watch is to go on.
	Silent() (again bool)
}

// A Link is the way to one rank.
type Link struct {
	mesh     *Mesh
	rank     int
	source   progress.Source
	messages MessageHandler
	windows  Handler

	// In and out are one connection, except to this rank itself. They are nil without a connection.
	in, out   transport.Conn
	filler    transport.Filler    // nil if the connection is none
	disarmer  transport.Disarmer  // likewise
	extractor transport.Extractor // likewise
	direct    *Direct             // nil if it has no direct copies
	words     wordTable
	info      Info
	counters  map[string]uint64 // the connection's, as it closed
	wake      func()            // source.Wake, made once

	lent     bool          // a frame that has been handled is yet to be released
	silentAt time.Duration // when the peer will count as silent, or 0 unless that is watched for

	ordered, bulk list.List[Item]
	refused       bool // the connection had no room for the item that is due
	paused        bool // a Flush is under way, or Send has failed for good
	scratch       []byte

	// While a goroutine uses the connection outside the monitor, nobody else does.
	inUse      bool
	unused     chan struct{}      // closed when that ends, if anybody waits for it
	unexported []transport.Region // to be unexported then

	// What is known of the peer's end, from itself or from other ranks. A Close is in the mesh's set.
	died       bool
	abortCause string // empty unless it has aborted

	fate    *Fate
	holds   int // see Hold
	goodbye goodbye

	cancelDial  context.CancelFunc // nil unless we are dialling
	helloSent   bool               // the dial has sent its hello, so the peer may be using it
	standby     *helloConn         // the peer's own dial, while ours may still win
	adopted     bool               // there is or was a connection
	ended       bool               // there will be none any more
	unreachable bool               // the latest dial failed
	inquiring   bool               // it has failed, and we are finding out why
	finished    bool               // the peer has nothing more to say of who has closed

	answers map[int]wire.RankState // what it has said of ranks that it does not know to have gone
}

// Info describes a link. All but Rank are zero before it has had a connection.
type Info struct {
	Rank      int      // the peer's, in the job
	Transport string   // its name
	Variants  []string // its names for its ways of copying
	Credit    int      // the peer's window
	// A message begins and ends with a frame of at most Short bytes, and has frames
	// of at most Chunk between them.
	Short, Chunk int
	// As in [transport.Limits]. DirectMin is beyond any size if there are no direct copies.
	DirectMin, KeepBytes, KeepWindows int
}

// SetHandlers is called before the mesh starts.
func (l *Link) SetHandlers(messages MessageHandler, windows Handler) {
	l.messages, l.windows = messages, windows
}

// Info returns the link's description. Its Rank may be read outside the monitor.
func (l *Link) Info() *Info { return &l.info }

// Counters returns the transport's own figures. During a Use, and once the connection has closed, they
// are those that were last read.
func (l *Link) Counters() map[string]uint64 {
	if counter, ok := transport.As[transport.Counter](l.out); ok && !l.inUse {
		l.counters = map[string]uint64{}
		counter.Count(func(name string, value uint64) { l.counters[name] = value })
	}
	return maps.Clone(l.counters)
}

// connected reports whether there is a connection to a peer that is not gone.
func (l *Link) connected() bool { return l.in != nil && l.fate == nil }
