// Package engine moves messages between the ranks of a job over any transport.
//
// A send passes through these stages; a short one to a peer with credit skips
// straight to its frame:
//
//	held       no credit yet, or behind one that has none         held.go
//	queued     waits for room in the connection                   send.go
//	streaming  its frames go out, one message at a time
//	offered    too long to send unasked: the receiver decides     offer.go
//	           to be sent frames, or to copy it directly          direct.go
//
// A frame that arrives meets the posted receives, or waits as an unexpected
// message (match.go, receive.go).
//
// There is no progress thread. A goroutine that waits polls for everybody, and
// one in the background stands in when nobody does (progress.go). The commonest
// receives take a shorter way (watch.go).
//
// # Locking
//
// One lock guards everything, the connections included, and every copy runs
// under it in bounded pieces. So a request that is finished or cancelled under
// the lock is never touched again. The poller keeps the lock while it spins, and
// lets go as soon as another goroutine asks. Only wake-ups from transports run
// without it; they touch atomics and channels alone.
package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/internal/mutex"
	"github.com/gomca/gomca/framework/internal/wait"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

var (
	eagerLimit = params.Size("comm_eager_limit", 128<<10, 0, maxEager,
		"longest message that is sent before its receive is known; at most a quarter of the peer's comm_credit")
	creditWindow = params.Size("comm_credit", 512<<10, 4<<10, maxCredit,
		"bytes of one peer's messages that may wait here for their receives")
	shareMin = params.Size("comm_share_min", 32<<10, 256, 1<<40,
		"shortest message between Alloc buffers that the sender may write straight into its receive")
	verbose = params.Bool("comm_verbose", false,
		"log connections, failed dials, lack of credit and deaths through log/slog", params.Synonyms("verbose"))
	linger = params.Duration("comm_linger", 30*time.Second, 0, 24*time.Hour,
		"longest that Close waits for sent messages to leave this process")
)

func init() { params.Declare(eagerLimit, creditWindow, shareMin, verbose, linger) }

// A Route is an open transport and every rank's address on it, nil where a rank
// has none.
type Route struct {
	Name      string
	Transport transport.Transport
	Addrs     [][]byte
}

// Config describes a job. The engine takes over the transports and the pool.
type Config struct {
	Rank, Size int
	Job        uint64 // tells this job's keys from any other's
	Params     *params.Set
	Self       transport.Transport // reaches this rank, and dials without blocking
	Routes     []Route             // best first
	Memory     *pool.Pool
	// Blame wraps an error that concerns one rank.
	Blame func(rank int, err error) error
	// Culprit returns the rank that Blame put in an error.
	Culprit func(err error) (rank int, ok bool)
}

// An Engine is one rank. Its methods are safe from any number of goroutines.
type Engine struct {
	mu mutex.Lock

	peers   []peer
	closed  bool
	matches matcher
	spare   spares
	poller  poller
	burst   burst
	scratch [maxControl]byte

	jobs      list[request] // direct copies in progress
	stealable list[request] // granted receives that we could copy ourselves
	probes    list[request]
	holding   int // peers that have told us they hold messages back

	deaths      []*peer // not yet reported to an AnySource receive
	departed    int     // peers that are gone
	watchingAll bool

	eagerLimit, window, shareMin int
	verbose                      bool

	config  Config
	group   group
	windows windows
	memory  memory
	ctx     context.Context // ends when Close has said goodbye
	cancel  context.CancelFunc
	workers sync.WaitGroup
	closing sync.Once
	// peerSettled tells Close that one more peer needs no goodbye.
	peerSettled chan struct{}
}

// New starts an engine.
func New(config Config) *Engine {
	set := config.Params
	e := &Engine{
		config: config, peers: make([]peer, config.Size), peerSettled: make(chan struct{}, 1),
		eagerLimit: eagerLimit.Get(set), window: creditWindow.Get(set), shareMin: shareMin.Get(set),
		verbose: verbose.Get(set),
	}
	e.mu.Prepare()
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.matches.init()
	e.windows.all = map[uint64]*Window{}
	e.group.init()
	e.memory.init(config.Memory)
	e.poller.init(wait.New(set, 64, 5*time.Microsecond))
	for rank := range e.peers {
		e.peers[rank].init(e, rank)
	}
	e.workers.Go(e.standIn)
	for _, route := range config.Routes {
		e.workers.Go(func() { e.accept(route) })
	}
	return e
}

// Rank returns this process's rank.
func (e *Engine) Rank() int { return e.config.Rank }

// Size returns the number of ranks.
func (e *Engine) Size() int { return e.config.Size }

// Wildcards, and the range of users' tags.
const (
	Any    = -1
	MaxTag = 1<<31 - 1
)

// checkTarget vets the arguments of a send.
func (e *Engine) checkTarget(to, tag int) error {
	if uint(to) >= uint(len(e.peers)) {
		return fmt.Errorf("comm: no rank %d to send to: the job has ranks 0 to %d", to, len(e.peers)-1)
	}
	if uint(tag) > MaxTag {
		return fmt.Errorf("comm: tag %d is out of range: send with a tag from 0 to %d", tag, MaxTag)
	}
	return nil
}

// checkSource vets the arguments of a receive.
func (e *Engine) checkSource(from, tag int) error {
	if from < Any || from >= len(e.peers) {
		return fmt.Errorf("comm: no rank %d to receive from: use 0 to %d, or AnySource", from, len(e.peers)-1)
	}
	if tag < Any || tag > MaxTag {
		return fmt.Errorf("comm: tag %d is out of range: use 0 to %d, or AnyTag", tag, MaxTag)
	}
	return nil
}
