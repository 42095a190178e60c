package transport

import (
	"context"
	"errors"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/unixsock"
)

// A Watcher does the waiting of a [Conn] that reads and writes descriptors without blocking. Its
// goroutines sleep in Go's network poller, and start only when they are first needed.
type Watcher struct {
	hooks              WatcherHooks
	readable, writable watch
	running            sync.WaitGroup
	closed             bool
}

// WatcherHooks tell a [Watcher] about the connection's own buffers. Either may be nil.
type WatcherHooks struct {
	// Buffered reports whether Poll has an answer without reading: a whole frame that was read
	// ahead, or an error. Arm calls it, as the receiver.
	Buffered func() bool
	// Drain writes what it can of a frame that Send took but could not finish, and reports whether
	// nothing is left. It is called from the watcher's goroutine too, so it needs a lock.
	Drain func() bool

	_ struct{}
}

// A watch is the goroutine for one event.
type watch struct {
	await func()
	asked chan struct{} // nil until the goroutine is needed

	mu   sync.Mutex
	wake func() // nil unless it is armed
}

func (w *watch) swapWake(wake func()) (old func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	old, w.wake = w.wake, wake
	return old
}

// NewWatcher watches a socket or pipe for input and one for room, which may be the same.
func NewWatcher(in, out syscall.Conn, hooks WatcherHooks) (*Watcher, error) {
	rawIn, inErr := in.SyscallConn()
	rawOut, outErr := out.SyscallConn()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	w := &Watcher{hooks: hooks}
	// Each looks at the descriptor before it sleeps, so nothing is missed. They fail only once it is closed.
	hasInput := func(fd uintptr) bool { return unixsock.Ready(int(fd), unix.POLLIN) }
	hasRoom := func(fd uintptr) bool { return w.drain() && unixsock.Ready(int(fd), unix.POLLOUT) }
	w.readable.await = func() { _ = rawIn.Read(hasInput) }
	w.writable.await = func() { _ = rawOut.Write(hasRoom) }
	return w, nil
}

// drain calls the hook, and reports whether nothing is left to write.
func (w *Watcher) drain() bool { return w.hooks.Drain == nil || w.hooks.Drain() }

// Arm implements [Conn.Arm].
func (w *Watcher) Arm(e Events, wake func()) (ready bool) {
	if w.closed || e&Readable != 0 && w.hooks.Buffered != nil && w.hooks.Buffered() {
		return true
	}
	if e&Readable != 0 {
		w.readable.swapWake(wake)
		w.start(&w.readable)
	}
	if e&Writable != 0 {
		w.writable.swapWake(wake)
		w.start(&w.writable)
	}
	return false
}

// Finish is for a Send that has left part of a frame behind. The watcher calls Drain whenever
// there is room, until that is done.
func (w *Watcher) Finish() { w.start(&w.writable) }

// Flush implements [Conn.Flush] where the kernel delivers whatever it has taken: it waits for Drain.
func (w *Watcher) Flush(ctx context.Context) error {
	for !w.closed {
		done := w.drain()
		if done {
			break
		}
		woken := make(chan struct{})
		w.Arm(Writable, func() { close(woken) })
		select {
		case <-woken:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (w *Watcher) start(event *watch) {
	if event.asked == nil {
		event.asked = make(chan struct{}, 1)
		w.running.Go(event.run)
	}
	select {
	case event.asked <- struct{}{}:
	default:
	}
}

func (w *watch) run() {
	for range w.asked {
		w.await()
		if wake := w.swapWake(nil); wake != nil {
			wake()
		}
	}
}

// Stop waits for the goroutines. Call it once, after closing the descriptors.
func (w *Watcher) Stop() {
	w.closed = true
	for _, event := range []*watch{&w.readable, &w.writable} {
		if event.asked != nil {
			close(event.asked)
		}
	}
	w.running.Wait()
}
