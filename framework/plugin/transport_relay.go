package plugin

import (
	"context"
	"errors"
	"sync"

	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/transport"
)

// relay moves frames between the host's rings and the real connection, until
// either ends. It closes the host's.
func relay(ctx context.Context, host *ringConn, conn transport.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var pumps sync.WaitGroup
	pumps.Go(func() {
		select {
		case <-host.Bell.Done():
			cancel()
		case <-ctx.Done():
		}
	})
	pumps.Go(func() {
		// A failure of the real connection is reported by its Poll, after its frames.
		out := newPump(ctx, host, droppingConn{conn, ctx})
		_ = out.run(func() (bool, error) {
			wanted := host.wanted.Load()
			if wanted == host.flushed.Load() || out.frames < wanted {
				return false, nil
			}
			if err := conn.Flush(ctx); err != nil && !errors.Is(err, transport.ErrGone) {
				return false, err
			}
			host.flushed.Store(wanted)
			host.Bell.Ring(transport.Writable)
			return true, nil
		})
	})
	err := newPump(ctx, conn, host).run(nil)
	cancel()
	pumps.Wait()
	copy(host.mem[outcomeAt:ringsAt], encodeOutcome(err))
	_ = host.Close()
}

// A droppingConn drops the frames for a peer that is gone, so that a host that is not
// reading the news yet does not wait in Flush for ever.
type droppingConn struct {
	transport.Conn
	relaying context.Context
}

func (f droppingConn) Send(h transport.Header, p []byte) error {
	if err := f.Conn.Send(h, p); !errors.Is(err, transport.ErrGone) {
		return err
	}
	return f.relaying.Err()
}

// A pump is the receiver of one connection and the sender of another. It never
// spins: that would take the core from the host that it is waiting for.
type pump struct {
	ctx      context.Context
	from, to transport.Conn
	frames   uint64
	woken    progress.Signal
	wake     func()
}

func newPump(ctx context.Context, from, to transport.Conn) *pump {
	p := &pump{ctx: ctx, from: from, to: to, woken: progress.NewSignal()}
	p.wake = p.woken.Notify
	return p
}

// run returns when either connection fails, or when the context has ended and
// the next step would have to wait. BeforeSleep, if not nil, is called when
// there is no frame, and prevents the sleep if it did something.
func (p *pump) run(beforeSleep func() (did bool, err error)) error {
	for {
		h, payload, ok, err := p.from.Poll()
		if err != nil {
			return err
		}
		if !ok {
			if err := p.pause(p.from, transport.Readable, beforeSleep); err != nil {
				return err
			}
			continue
		}
		for err = p.to.Send(h, payload); errors.Is(err, transport.ErrFull); err = p.to.Send(h, payload) {
			if err = p.pause(p.to, transport.Writable, nil); err != nil {
				break
			}
		}
		p.from.Release()
		if err != nil {
			return err
		}
		p.frames++
	}
}

func (p *pump) pause(conn transport.Conn, e transport.Events, beforeSleep func() (bool, error)) error {
	if err := p.ctx.Err(); err != nil {
		return err
	}
	ready := conn.Arm(e, p.wake)
	if beforeSleep != nil {
		if did, err := beforeSleep(); did || err != nil {
			return err
		}
	}
	if !ready {
		p.woken.Await(p.ctx.Done())
	}
	return nil
}
