package transporttest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
)

// These cases fill the connection first, since that is when a transport holds a frame of its own.
var flushing = []behaviour{
	required("FlushedFramesOfAFullConnectionSurviveClose", flushThenClose),
	required("FlushedFramesOfAFullConnectionSurviveExit", flushThenExit, transport.Processes),
	required("FlushHeedsItsContext", flushHeedsContext),
}

// headStart is how long a receiver holds back, so that a Flush which does not wait shows it. A
// correct transport passes whatever this is.
const headStart = 50 * time.Millisecond

func receiveFlushed(e *end, r run, left <-chan struct{}, how string) error {
	select {
	case <-left:
	case <-time.After(headStart):
	}
	if err := e.receive(r); err != nil {
		return fmt.Errorf("of %d frames that Send took before Flush and %s: %w", r.Count, how, err)
	}
	return e.ended()
}

func flushThenClose(f *fixture) {
	for _, short := range []bool{false, true} {
		a, b := f.pair()
		r := run{Size: a.Limits().MaxFrame}
		if short {
			r.Size = transport.MinFrame - 3
		}
		f.must(a.fill(&r))
		closed := make(chan struct{})
		f.together(func() error {
			defer close(closed)
			return errors.Join(a.flush(), a.Close())
		}, func() error { return receiveFlushed(b, r, closed, "Close") })
	}
}

func flushThenExit(f *fixture) {
	e, peer := f.remotePair()
	r := peer.do(order{Verb: doFill, Run: run{Size: e.Limits().MaxFrame}}).Run
	peer.Begin(order{Verb: doDepart})
	exited := make(chan struct{})
	go func() {
		_ = peer.Wait()
		close(exited)
	}()
	f.must(receiveFlushed(e, r, exited, "its exit"))
}

func flushHeedsContext(f *fixture) {
	a, b := f.pair()
	r := run{Size: a.Limits().MaxFrame}
	f.must(a.fill(&r))
	ctx, cancel := context.WithTimeout(f.ctx, 5*time.Millisecond)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- a.Flush(ctx) }()
	select {
	case err := <-done:
		if err == nil {
			f.must(a.Close())
			require.NoError(f, b.receive(r), "after a Flush that returned nil under a short time-out, and Close")
			return
		}
		require.ErrorIs(f, err, context.DeadlineExceeded, "Flush must return nil or its context's error")
	case <-time.After(f.Patience()):
		f.Errorf("Flush of a full connection had not returned %v after its context ended", f.Patience())
		_ = b.Close()
		<-done
		return
	}
	f.together(a.flush, func() error { return b.receive(r) })
}
