package comm

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/framework/internal/boot"
	"github.com/gomca/gomca/framework/monitor"
)

// A launcher is a rank's connection to gomca run. A nil one does nothing.
type launcher struct {
	conn     *monitor.Conn
	watch    monitor.Watch
	observer *observer // nil unless the watch needs one
	initCall *call     // which is in progress until follow

	job     atomic.Pointer[job] // nil until follow
	losses  atomic.Int64
	closing chan struct{}
	running sync.WaitGroup
}

// connectLauncher calls exited if a rank has exited, or when one does.
func connectLauncher(ctx context.Context, place *boot.Place, exited func(cause error)) *launcher {
	if !place.FromEnvironment {
		return nil
	}
	conn, first := monitor.Dial(ctx, place.Rank)
	if conn == nil {
		return nil
	}
	l := &launcher{conn: conn, watch: first.Watch, closing: make(chan struct{})}
	if l.watch.Status || l.watch.MaxEvents > 0 {
		l.observer = &observer{watch: l.watch, send: conn.Send}
		l.initCall = l.observer.beginOther("Init", 0)
	}
	l.running.Go(func() {
		for m, ok := first, true; ok; m, ok = conn.Receive() {
			if m.Exited != nil {
				exited(&boot.GoneError{Rank: m.Exited.Rank, Exit: m.Exited.How})
			}
			if m.Ask && l.observer != nil {
				conn.Send(monitor.Message{Status: l.observer.status(l.job.Load())})
			}
		}
	})
	return l
}

// reportEvery is how often a rank sends its totals and events, so that little is lost if it is killed.
const reportEvery = 200 * time.Millisecond

// follow is called at the end of Init. It returns the job's observer, if it needs one.
func (l *launcher) follow(j *job) *observer {
	if l == nil {
		return nil
	}
	l.job.Store(j)
	if l.observer != nil {
		l.initCall.end()
		requestObserver.Store(l.observer)
	}
	if l.watch.Summary || l.watch.MaxEvents > 0 {
		l.running.Go(func() {
			for ticks := time.Tick(reportEvery); ; {
				select {
				case <-ticks:
					l.report(false)
				case <-l.closing:
					return
				}
			}
		})
	}
	return l.observer
}

func (l *launcher) report(closed bool) {
	if l.watch.MaxEvents > 0 {
		l.observer.sendEvents()
	}
	if l.watch.Summary {
		summary := l.job.Load().summary()
		summary.Closed = closed
		l.conn.Send(monitor.Message{Summary: summary})
	}
}

// maxLosses bounds what one rank tells the launcher, which needs only the first few.
const maxLosses = 64

func (l *launcher) noteLoss(peer int) {
	if l == nil {
		return
	}
	if losses := l.losses.Add(1); losses <= maxLosses {
		l.conn.Post(monitor.Message{Lost: &monitor.Lost{Peer: peer, At: time.Now()}})
	}
}

func (l *launcher) close() {
	if l == nil {
		return
	}
	requestObserver.CompareAndSwap(l.observer, nil)
	if l.job.Load() != nil {
		l.report(true)
	}
	close(l.closing)
	l.conn.Close()
	l.running.Wait()
}
