package netconn

import (
	"math"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/transport"
)

// A half is what one direction of a stream needs in order to wait: its lock, its deadline and its
// wake-up.
type half struct {
	stream   *stream
	event    transport.Events
	woken    progress.Signal
	wake     func()
	deadline atomic.Int64 // on the clock of progress.Now, or 0 for none

	mu      sync.Mutex // held for a whole call; guards what follows
	polling progress.Wait
	pacer   progress.Pacer
	alarm   *time.Timer
}

func (h *half) init(s *stream, event transport.Events) {
	h.stream, h.event, h.woken = s, event, progress.NewSignal()
	h.wake = h.woken.Notify
}

// setDeadline wakes a call that is asleep if the deadline has changed, so that it sets its alarm anew.
func (h *half) setDeadline(t time.Time) error {
	if h.stream.closed.Load() {
		return net.ErrClosed
	}
	deadline := int64(onClock(t))
	before := h.deadline.Swap(deadline)
	if before != deadline {
		h.wake()
	}
	return nil
}

// onClock returns a positive reading of progress.Now, or 0 for the zero time. It is not
// t.Sub(progress.Epoch), which for a wall-clock time ignores the clock's steps.
func onClock(t time.Time) time.Duration {
	if t.IsZero() {
		return 0
	}
	now := time.Now() // once: any pause between two readings would shift the result
	elapsed := now.Sub(progress.Epoch)
	return max(1, elapsed+min(t.Sub(now), math.MaxInt64-elapsed))
}

// check returns why a call must end.
func (h *half) check() error {
	if h.stream.closed.Load() {
		return net.ErrClosed
	}
	if deadline := h.deadline.Load(); deadline != 0 && progress.Now() >= time.Duration(deadline) {
		return os.ErrDeadlineExceeded
	}
	return nil
}

// enter begins a Read or Write, which must unlock mu.
func (h *half) enter() {
	h.mu.Lock()
	h.polling = progress.Wait{}
	h.pacer.Step()
}

// wait is called after each try that found no frame, or no room. It spins, yields or sleeps, according
// to how long the call has been waiting.
func (h *half) wait() {
	switch h.polling.Next(h.stream.policy) {
	case progress.Spin:
	case progress.Yield:
		h.polling.Yield()
	case progress.Sleep:
		h.sleep()
		progress.Resumed()
	}
}

// sleep blocks until the connection is ready, the deadline passes or changes, or the stream is closed
// or shut. It may return early, so the caller checks all of those again. Whoever changes one of them
// stores first and then wakes, and sleep clears the signal before it reads them, so no wake-up is lost.
func (h *half) sleep() {
	h.woken.Clear() // whatever caused an old wake-up is looked at next
	s := h.stream
	if s.closed.Load() || h.event == transport.Writable && s.shut.Load() {
		return
	}
	ready := s.conn.Arm(h.event, h.wake)
	if ready {
		return
	}
	deadline := h.deadline.Load()
	if deadline == 0 {
		<-h.woken
		return
	}
	left := time.Duration(deadline) - progress.Now()
	if h.alarm == nil {
		h.alarm = time.AfterFunc(left, h.wake)
	} else {
		h.alarm.Reset(left)
	}
	<-h.woken
	h.alarm.Stop()
}
