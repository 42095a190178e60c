package transport

import (
	"context"
	"errors"
	"net"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
)

// Env is what a transport knows of its surroundings. Fields may be added.
type Env struct {
	// Params holds the values of the component's parameters, already checked.
	Params *params.Set
	// Secret is shared by the processes that may connect, and by nobody else.
	Secret []byte
	// Host is equal in two processes exactly when they are on the same host. A network
	// namespace counts as a host of its own, unless SocketPrefix leads out of it.
	Host string
	// MultiHost is set when some peer is on another host. Without it, network
	// listeners must stay on loopback.
	MultiHost bool
	// SocketPrefix is empty if local peers share our network namespace.
	// Otherwise it begins the path of a socket file that they can reach.
	SocketPrefix string
	// Memory is the pool behind comm's Alloc. It may be nil.
	Memory *pool.Pool
	// Launcher is the pid of the process that started the job's ranks on this host, or 0.
	Launcher int
	// Guests says that the peers are not trusted, and may be any user. It is set only
	// for a component that declares [Upgrade], which then serves as an [Upgrader]. It
	// must not listen, and must show a peer nothing but that connection's own memory.
	Guests bool

	_ struct{}
}

// A Transport makes connections. Its methods may be called concurrently.
type Transport interface {
	// Addr returns the address that peers dial, at most [MaxAddr] bytes.
	Addr() []byte
	// Reaches reports, without I/O, whether Dial could work for an address of
	// the same component. It refuses a malformed address.
	Reaches(addr []byte) bool
	// Dial connects. The context covers only the dial. The error matches
	// [ErrGone] if nobody is at the address any more, and never if that is in doubt.
	Dial(ctx context.Context, addr []byte) (Conn, error)
	// Accept returns the next connection from a holder of the secret. Strangers
	// neither block it nor make it fail. After Close it returns [ErrClosed].
	Accept(ctx context.Context) (Conn, error)
	// Close stops listening and ends calls to Accept. It may be called twice.
	Close() error
}

// Upgrader is a [Transport] opened for [Env.Guests]. [ListenLocal] supplies it.
type Upgrader interface {
	// Upgrade makes a connection of a socket whose other end is being upgraded
	// too, one of them as the dialer. It may block until the socket is closed. On
	// success the connection owns the socket.
	Upgrade(sock *net.UnixConn, dialer bool) (Conn, error)
}

// CacheOwner is a [Transport] with registration caches to show in comm's Stats.
type CacheOwner interface {
	// Caches may be called at any time, also after Close.
	Caches() []cache.Stats
}

// MaxAddr is the length of the longest address.
const MaxAddr = 512

// A Header travels with each frame. Transports carry it and never look inside.
type Header struct{ A, B uint64 }

// Limits describes the frames that one end of a connection may send. It never changes.
// Only MaxFrame must be set.
type Limits struct {
	// MaxFrame is the longest payload of a frame, at least [MinFrame] bytes.
	MaxFrame int
	// Chunk is the payload length in which long messages flow fastest. Zero
	// means MaxFrame.
	Chunk int
	// ShortFrame is the longest frame with which a message should begin or end.
	// Zero means Chunk.
	ShortFrame int
	// DirectMin is the length from which a direct copy may beat frames.
	DirectMin int
	// KeepBytes and KeepWindows bound how much of the peer's memory the framework may keep
	// attached unasked, to speed up the calls that take a key.
	KeepBytes, KeepWindows int

	_ struct{}
}

// BestChunk returns Chunk, or MaxFrame if Chunk is not set or is beyond it.
func (l Limits) BestChunk() int {
	if l.Chunk <= 0 || l.Chunk > l.MaxFrame {
		return l.MaxFrame
	}
	return l.Chunk
}

// MinFrame is the least that MaxFrame may be.
const MinFrame = 512

// Events is a set of things to wait for.
type Events uint8

const (
	// Readable means that Poll would return a frame or an error.
	Readable Events = 1 << iota
	// Writable means that Send may now take the frame that it last refused, or
	// would fail for good.
	Writable
)

// A Conn carries frames both ways, reliably and in order.
//
// It has one sender (Send, Flush, Arm for Writable) and one receiver (Poll,
// Release, Arm for Readable) at a time, and the two may run concurrently. Close
// runs concurrently with neither.
type Conn interface {
	// Limits may be called at any time.
	Limits() Limits
	// Send takes the whole frame or returns [ErrFull]. It never blocks and keeps
	// no reference to p. Any other error, but for a frame over the limit, is
	// final, and Poll will report one too.
	Send(h Header, p []byte) error
	// Poll returns the oldest frame, if there is one, and never blocks. The
	// payload is lent until Release, which must come before the next Poll. Once
	// the peer has closed or died, and only after its last frame, the error
	// matches [ErrGone]. Errors are final.
	Poll() (h Header, p []byte, ok bool, err error)
	// Release ends the loan of the payload that Poll last returned.
	Release()
	// Arm asks for one call of wake when one of the events happens, the peer's
	// death included, and then checks again: if ready is true, one may have
	// happened already and wake need not come. A later Arm of the same event
	// replaces this one. Wake never blocks and never calls the connection. It may
	// be called from any goroutine, and spuriously.
	Arm(e Events, wake func()) (ready bool)
	// Flush waits until the frames that Send took will reach the peer even if
	// this process exits. Between processes of one host that should hold as
	// soon as Send returns. It may displace an Arm for Writable.
	Flush(ctx context.Context) error
	// Close releases the connection. Flushed frames still arrive. Afterwards
	// Send and Poll return [ErrClosed], and Close does nothing.
	Close() error
}

// Extractor is a [Conn] that has a faster way than copy to move a payload out.
type Extractor interface {
	// Extract is copy(dst, payload) for the payload that Poll has lent, which it
	// may spoil. Dst may be longer than the payload.
	Extract(dst, payload []byte) int
}

// Disarmer is a [Conn] whose peer pays for each wake-up, as by a system call.
type Disarmer interface {
	// Disarm says that an Arm for the events, if there is one, is no longer needed. It is called as Arm is.
	Disarm(e Events)
}

// Reserver is a [Conn] that holds back a little room, so that a rank can say
// goodbye to a peer that is stopped and has let the connection fill up.
type Reserver interface {
	// SendReserved is Send with the use of that room.
	SendReserved(h Header, p []byte) error
}

// Trimmer is a [Conn] that gives memory back when it falls idle, which it must do as
// its sender.
type Trimmer interface {
	// ShareSender gives the connection a way to act as its own sender. It is called at
	// most once, and concurrently with no other method.
	//
	// AsSender runs f while neither the sender's calls nor Close are running, and returns
	// when f has. It may wait for its turn, and it may return without running f. The turn
	// may be a lock that is held around every call of every connection in the process. So
	// a transport calls asSender only from a goroutine or timer of its own, and holds no
	// lock meanwhile that a method of any connection takes. No Close may wait for such a
	// call, and an f whose turn comes after Close must do nothing.
	//
	// AlsoReceives says that Poll too runs only as the sender, and so may use the
	// sender's state.
	ShareSender(asSender func(f func()), alsoReceives bool)
}

// Filler is a [Conn] that can receive payloads where they are wanted, with no
// copy of its own. Fill is the receiver's, and is not called during a loan.
type Filler interface {
	// Fill moves into dst what has arrived of the oldest frames, for as long as
	// their header is h, and never blocks. It may stop within a frame: the rest is
	// then a frame with the same header. Idle reports that nothing more has
	// arrived, so that Poll need not be asked.
	Fill(h Header, dst []byte) (n int, idle bool)
}

// Counter is a [Conn] with figures to show in comm's Stats. The names
// "attach_hits" and "attach_misses" have fields of their own there, and netconn
// counts "mapped_bytes" against its limit on shared memory.
type Counter interface {
	// Count calls add once for each counter.
	Count(add func(name string, value uint64))
}

var (
	// ErrFull is what Send returns, unwrapped, when there is no room yet.
	ErrFull = errors.New("transport: no room for the frame")
	// ErrGone means that the peer has closed or died.
	ErrGone = errors.New("the peer is gone")
	// ErrClosed means that this side has been closed.
	ErrClosed = errors.New("transport: closed")
)
