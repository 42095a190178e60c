package comm

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/framework/internal/boot"
	"github.com/gomca/gomca/framework/monitor"
)

// A launcher is a rank's connection to gomca run. A nil one does nothing.
type launcher struct {
	conn   *monitor.Conn
	losses atomic.Int64
	done   chan struct{}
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
	l := &launcher{conn: conn, done: make(chan struct{})}
	go func() {
		defer close(l.done)
		for m, ok := first, true; ok; m, ok = conn.Receive() {
			if m.Exited != nil {
				exited(&boot.GoneError{Rank: m.Exited.Rank, Exit: m.Exited.How})
			}
		}
	}()
	return l
}

// maxLosses bounds what one rank tells the launcher, which needs only the first few.
const maxLosses = 64

func (l *launcher) noteLoss(peer int) {
	if l != nil && l.losses.Add(1) <= maxLosses {
		l.conn.Send(monitor.Message{Lost: &monitor.Lost{Peer: peer, At: time.Now()}})
	}
}

func (l *launcher) close() {
	if l != nil {
		l.conn.Close()
		<-l.done
	}
}
