// Package accept serves listeners. [Loop] is the bare loop. An [Acceptor] also runs the connections'
// handshakes, all at once and at a bounded cost. A caller that stalls delays nobody else. Until it is
// trusted, it is dropped when its time is up, or when it is the oldest and its place or its descriptor
// is needed.
//
// One lock guards the list of unfinished handshakes.
package accept

import (
	"container/list"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/internal/interrupt"
)

// Config describes the handshake, whose result is a T.
type Config[T any] struct {
	// Handshake runs on each socket, which is closed if it fails or is dropped. It must call
	// trusted before it tells the caller that it is in. From then on only Close drops it, however
	// long either process is stopped: the caller may have finished its side, and would take a
	// hang-up for our death.
	Handshake func(sock net.Conn, trusted func()) (T, error)
	// Discard disposes of a result that nobody will accept.
	Discard func(T)
	// Failed, if not nil, hears why the listener cannot accept. It reports whether it
	// has dealt with that; if not, the oldest handshake is dropped.
	Failed func(err error) (handled bool)

	// Timeout is how long a caller has to become trusted.
	Timeout time.Duration
	// Limit bounds the handshakes that are not trusted. None is dropped for another's
	// sake until it has had Grace.
	Limit int
	Grace time.Duration
	// Backlog bounds the connections between the listener and Accept.
	Backlog int
}

// An Acceptor serves one listener.
type Acceptor[T any] struct {
	config   Config[T]
	listener net.Listener
	results  chan T
	places   chan struct{}
	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	workers  sync.WaitGroup

	mu        sync.Mutex
	untrusted list.List // of caller, oldest first
}

type caller struct {
	since  time.Time
	cancel context.CancelFunc
	sock   net.Conn
}

// roomPause separates attempts to make room for a handshake.
const roomPause = 5 * time.Millisecond

// Start takes over a listener.
func Start[T any](listener net.Listener, config Config[T]) *Acceptor[T] {
	a := &Acceptor[T]{config: config, listener: listener, results: make(chan T), places: make(chan struct{}, config.Backlog)}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	a.workers.Go(func() { Loop(a.ctx, listener, a.begin, a.failed) })
	return a
}

// failed drops the oldest handshake, which may free the descriptor that the listener lacks.
func (a *Acceptor[T]) failed(err error) (handled bool) {
	if a.config.Failed != nil {
		handled = a.config.Failed(err)
	}
	if !handled {
		a.makeRoom(1, max(a.config.Grace, time.Second))
	}
	return handled
}

// begin starts a socket's handshake, once there is room for it in the backlog and among the untrusted.
func (a *Acceptor[T]) begin(sock net.Conn) {
	select {
	case a.places <- struct{}{}:
	case <-a.ctx.Done():
		_ = sock.Close()
		return
	}
	for {
		room := a.makeRoom(a.config.Limit, a.config.Grace)
		if room {
			break
		}
		time.Sleep(roomPause)
	}
	ctx, cancel := context.WithCancel(a.ctx)
	a.mu.Lock()
	place := a.untrusted.PushBack(caller{time.Now(), cancel, sock})
	a.mu.Unlock()
	a.workers.Go(func() {
		defer func() { <-a.places }()
		defer cancel()
		a.greet(ctx, cancel, sock, place)
	})
}

// makeRoom reports whether fewer than limit handshakes are untrusted, after dropping
// the oldest if that is needed and it is old enough.
func (a *Acceptor[T]) makeRoom(limit int, age time.Duration) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if oldest := a.untrusted.Front(); a.untrusted.Len() >= limit && time.Since(oldest.Value.(caller).since) >= age {
		dropped := a.untrusted.Remove(oldest).(caller)
		dropped.cancel()
		_ = dropped.sock.Close() // now, so that a flood cannot outrun the closing
	}
	return a.untrusted.Len() < limit
}

func (a *Acceptor[T]) greet(ctx context.Context, cancel context.CancelFunc, sock net.Conn, place *list.Element) {
	leave := func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.untrusted.Remove(place)
	}
	timeout := time.AfterFunc(a.config.Timeout, cancel)
	stop := interrupt.ByClosing(ctx, sock)
	result, err := a.config.Handshake(sock, func() {
		leave()
		inTime := timeout.Stop()
		if !inTime {
			cancel()
			_ = sock.Close() // now, before the caller is told anything
		}
	})
	timeout.Stop()
	leave()
	finished := stop()
	if err != nil {
		_ = sock.Close()
		return
	}
	if finished {
		select {
		case a.results <- result:
			return
		case <-a.ctx.Done():
		}
	}
	a.config.Discard(result)
}

// Results delivers each finished handshake once.
func (a *Acceptor[T]) Results() <-chan T { return a.results }

// Closed returns a channel that is closed by Close.
func (a *Acceptor[T]) Closed() <-chan struct{} { return a.ctx.Done() }

// Close closes the listener, drops every handshake and waits for them. It may be called twice.
func (a *Acceptor[T]) Close() error {
	a.cancel()
	err := a.listener.Close()
	a.workers.Wait()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}
