package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/transport"
)

// byePatience is how long Close waits for a goodbye to get through while nothing
// else does. A stopped peer that misses it takes the close for a death.
const byePatience = 2 * time.Second

// Close fails every pending request, tells the other ranks that this is no
// death, and releases everything but Alloc memory.
func (e *Engine) Close() (err error) {
	e.closing.Do(func() { err = e.close() })
	return err
}

func (e *Engine) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), linger.Get(e.config.Params))
	defer cancel()

	e.mu.Lock()
	e.closed = true
	for i := range e.peers {
		e.peers[i].maxEagerFrame = -1
	}
	for _, w := range e.windows.all {
		e.closeWindow(w)
	}
	e.abandonAll(ctx)
	e.sayByes(ctx)
	e.cancel()
	var flushing sync.WaitGroup
	failures := make([]error, len(e.peers))
	for _, p := range e.poller.known {
		p.stopDialing()
		if conn := p.out; conn != nil {
			flushing.Go(func() {
				if err := flush(ctx, conn); err != nil && !errors.Is(err, ErrPeerGone) {
					failures[p.rank] = e.blame(p, fmt.Errorf("messages may not have left within comm_linger: %w", err))
				}
			})
		}
	}
	flushing.Wait()
	for _, p := range e.poller.known {
		e.disconnect(p)
		p.controls = nil
	}
	e.poller.timer.Stop()
	e.poller.timerOn = true // for good
	e.mu.Unlock()

	e.workers.Wait()
	for _, route := range e.config.Routes {
		failures = append(failures, route.Transport.Close())
	}
	return errors.Join(append(failures, e.config.Self.Close(), e.closeMemory())...)
}

// flush drops what arrives meanwhile: the peer may be closing too, and waiting
// for us to read.
func flush(ctx context.Context, conn transport.Conn) error {
	flushed, woken := make(chan error, 1), make(chan struct{}, 1)
	go func() { flushed <- conn.Flush(ctx) }()
	for len(flushed) == 0 {
		_, _, ok, err := conn.Poll()
		switch {
		case ok:
			conn.Release()
		case err != nil:
			return <-flushed
		case !conn.Arm(transport.Readable, func() { signal(woken) }):
			select {
			case <-woken:
			case err := <-flushed:
				return err
			}
		}
	}
	return <-flushed
}

// abandonAll fails the pending requests. A receive into which its sender is
// copying is not given back to its caller until that copy ends.
func (e *Engine) abandonAll(ctx context.Context) {
	for _, r := range e.pending() {
		e.abandon(r, ErrClosed)
	}
	for len(e.pending()) > 0 && ctx.Err() == nil {
		e.pause(time.Millisecond)
	}
	for _, r := range e.pending() {
		e.finish(r, ErrClosed)
	}
}

// pause lets go of the lock for a while, or until a peer has been dealt with.
// The stand-in polls meanwhile.
func (e *Engine) pause(d time.Duration) {
	e.mu.Unlock()
	signal(e.poller.standInBell)
	timer := time.NewTimer(d)
	select {
	case <-timer.C:
	case <-e.peerSettled:
	}
	timer.Stop()
	e.mu.Lock()
}

// sayByes reaches every living rank, connected yet or not: it is the only way
// that one can tell later that we did not die.
func (e *Engine) sayByes(ctx context.Context) {
	for rank := range e.peers {
		switch p := &e.peers[rank]; {
		case rank == e.config.Rank:
		case p.out != nil:
			e.sayBye(p)
		default:
			e.dial(p)
		}
	}
	for left, since := len(e.peers), time.Now(); ctx.Err() == nil && time.Since(since) < byePatience; {
		n := 0
		for _, p := range e.poller.known {
			if p.rank != e.config.Rank && (p.cancelDial != nil || len(p.controls) > 0) {
				n++
			}
		}
		if n == 0 {
			return
		}
		if n < left {
			left, since = n, time.Now()
		}
		e.pause(5 * time.Millisecond)
	}
}

func (e *Engine) sayBye(p *peer) {
	p.maxEagerFrame = -1
	e.control(p, header(frameBye, 0, 0), nil)
	signal(e.peerSettled)
}
