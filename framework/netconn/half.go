package netconn

import (
	"math"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/framework/internal/wait"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

// A half is the waiting of one direction of a stream.
type half struct {
	stream *stream
	event  transport.Events
	bell   chan struct{}
	wake   func()
	// deadline is the time since epoch, or 0 for none.
	deadline atomic.Int64
	trimDue  atomic.Bool

	mu       sync.Mutex // held for a whole call; guards what follows
	spin     wait.Spinner
	spinning bool // it has set spinner
	yields   int  // in this wait
	alarm    *time.Timer
	// Bytes moved since the ring was trimmed, now and at the timer's last look.
	traffic, seen int
	trimTimer     *time.Timer
	trimming      bool // the timer is running
}

const (
	// A ring that has moved trimBytes is trimmed after a whole trimInterval
	// without traffic. Then no timer runs.
	trimBytes    = 4 << 10
	trimInterval = time.Second
	// frameCost is about what a frame takes in a ring beyond its payload.
	frameCost = 64
)

var epoch = time.Now()

// spinner is set while a goroutine of this process spins. Others that must wait
// meanwhile have company, which is work to do: they poll once between yields,
// and sleep after crowdYields of those.
var spinner atomic.Bool

const crowdYields = 8

func (h *half) init(s *stream, event transport.Events, set *params.Set) {
	h.stream, h.event, h.bell = s, event, make(chan struct{}, 1)
	// It yields from the start: the goroutine that will cause the answer may be
	// one that we have just woken, and be waiting for our processor.
	h.spin = wait.New(set, 32, 0)
	h.wake = func() {
		select {
		case h.bell <- struct{}{}:
		default:
		}
	}
}

func (h *half) setDeadline(t time.Time) error {
	if h.stream.closed.Load() {
		return net.ErrClosed
	}
	if deadline := int64(sinceEpoch(t)); h.deadline.Swap(deadline) != deadline {
		h.wake()
	}
	return nil
}

// sinceEpoch returns a positive time since epoch, or 0 for the zero time. It is
// not t.Sub(epoch), which for a wall-clock time ignores the clock's steps.
func sinceEpoch(t time.Time) time.Duration {
	if t.IsZero() {
		return 0
	}
	now := time.Now() // once: any pause between two readings would shift the result
	elapsed := now.Sub(epoch)
	return max(1, elapsed+min(t.Sub(now), math.MaxInt64-elapsed))
}

// check returns why a call must end.
func (h *half) check() error {
	if h.stream.closed.Load() {
		return net.ErrClosed
	}
	if deadline := h.deadline.Load(); deadline != 0 && time.Since(epoch) >= time.Duration(deadline) {
		return os.ErrDeadlineExceeded
	}
	return nil
}

// wait is called after each try that found no frame, or no room.
func (h *half) wait() {
	h.spinning = h.spinning || spinner.CompareAndSwap(false, true)
	action := wait.Yield
	if h.spinning {
		action = h.spin.Next(0)
	} else if h.yields >= crowdYields {
		action = wait.Sleep
	}
	switch action {
	case wait.Poll:
	case wait.Yield:
		runtime.Gosched()
		// Go has woken threads for what we readied, and they may be behind us.
		if h.yields++; h.yields > 1 {
			h.spin.Cede()
		}
	case wait.Sleep:
		h.abandon()
		h.sleep()
		wait.Woken()
	}
}

// abandon ends the spinning of a wait.
func (h *half) abandon() {
	if h.yields = 0; h.spinning {
		h.spinning = false
		h.spin.Abandon()
		spinner.Store(false)
	}
}

// leave ends a Read or Write.
func (h *half) leave() {
	h.abandon()
	h.mu.Unlock()
}

func (h *half) sleep() {
	// An old ring of the bell is stale; whatever rang it is looked at next.
	select {
	case <-h.bell:
	default:
	}
	if h.trimDue.Load() {
		h.trimIfIdle()
	}
	s := h.stream
	if s.closed.Load() || h.event == transport.Writable && s.shut.Load() || s.conn.Arm(h.event, h.wake) {
		return
	}
	deadline := h.deadline.Load()
	if deadline == 0 {
		<-h.bell
		return
	}
	left := time.Duration(deadline) - time.Since(epoch)
	if h.alarm == nil {
		h.alarm = time.AfterFunc(left, h.wake)
	} else {
		h.alarm.Reset(left)
	}
	<-h.bell
	h.alarm.Stop()
}

// moved ends a wait that has paid off, and accounts for the ring's use.
func (h *half) moved(n int) {
	if h.spinning || h.yields > 0 {
		h.spin.Earn()
		h.abandon()
	}
	if h.traffic += n + frameCost; h.traffic >= trimBytes && !h.trimming {
		h.trimming, h.seen = true, 0
		if h.trimTimer == nil {
			h.trimTimer = time.AfterFunc(time.Hour, h.tick)
		}
		h.trimTimer.Reset(trimInterval)
	}
}

// tick trims the ring itself, or has the call that holds the lock do it.
func (h *half) tick() {
	if h.mu.TryLock() {
		defer h.mu.Unlock()
		h.trimIfIdle()
		return
	}
	if !h.stream.closed.Load() {
		h.trimTimer.Reset(trimInterval) // in case that call never sleeps
		h.trimDue.Store(true)
		h.wake()
	}
}

func (h *half) trimIfIdle() {
	h.trimDue.Store(false)
	s := h.stream
	switch {
	case s.closed.Load():
		return
	case h.traffic != h.seen:
		h.seen = h.traffic
		h.trimTimer.Reset(trimInterval)
		return
	case h.event == transport.Writable:
		if s.lane.Out != nil {
			s.lane.Out.Trim()
		}
	case s.lane.In != nil && len(s.rest) == 0 && s.readErr == nil:
		s.lane.In.Trim()
		s.lane.Bell.Ring(transport.Writable)
	}
	h.trimTimer.Stop()
	h.traffic, h.seen, h.trimming = 0, 0, false
}

func (h *half) stopTimers() {
	if h.trimTimer != nil {
		h.trimTimer.Stop()
	}
}
