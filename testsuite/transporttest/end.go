package transporttest

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// A run is a numbered series of frames that both ends can work out.
type run struct {
	First, Count int
	Size         int
	Mixed        bool // Size is only the most, and seven frames in eight are short
}

func one(number, size int) run { return run{First: number, Count: 1, Size: size} }

func (r run) frame(i int) (h transport.Header, size int) {
	h = transport.Header{A: uint64(i), B: uint64(i+1) * 0x9e3779b97f4a7c15}
	switch hash := int(h.B >> 33); {
	case !r.Mixed:
		return h, r.Size
	case i%8 == 7:
		return h, hash % (r.Size + 1)
	default:
		return h, hash % min(r.Size+1, 300)
	}
}

// An end drives a connection as the framework would. Its methods return errors,
// so that they serve on any goroutine and in the puppet.
type end struct {
	transport.Conn
	ctx      context.Context
	patience time.Duration
	// strict makes waits rely on wake-ups alone. Otherwise they also poll, so
	// that a lost wake-up fails only the cases about waking.
	strict bool
	// spoil overwrites the buffer as soon as Send returns.
	spoil bool
	arms  atomic.Int64
}

func (j *job) newEnd(c transport.Conn) *end { return &end{Conn: c, ctx: j.ctx, patience: j.Patience} }

func (e *end) mixed(count int) run {
	return run{Count: count, Size: min(e.Limits().MaxFrame, 256<<10), Mixed: true}
}

// An alarm remembers a call of its wake.
type alarm chan struct{}

func newAlarm() alarm { return make(alarm, 1) }

func (a alarm) wake() {
	select {
	case a <- struct{}{}:
	default:
	}
}

func (a alarm) await(ctx context.Context, limit time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-a:
		return nil
	case <-time.After(limit):
		return fmt.Errorf("lost wake-up: Arm returned false, and wake was not called within %v", limit)
	}
}

// until repeats try, sleeping on an event in between, until it is done or fails.
func (e *end) until(event transport.Events, what string, try func() (done bool, err error)) error {
	var deadline time.Time
	for e.ctx.Err() == nil {
		if done, err := try(); done || err != nil {
			return err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(e.patience)
		} else if time.Now().After(deadline) {
			return fmt.Errorf("%s within %v", what, e.patience)
		}
		a := newAlarm()
		e.arms.Add(1)
		switch {
		case e.Arm(event, a.wake):
		case !e.strict:
			_ = a.await(e.ctx, 2*time.Millisecond)
		default:
			if err := a.await(e.ctx, e.patience); err != nil {
				return err
			}
		}
	}
	return e.ctx.Err()
}

// park arms an event that has not happened.
func (e *end) park(event transport.Events, settle func() error) (alarm, error) {
	// While frames are still on their way through a relay, room keeps appearing.
	for deadline := time.Now().Add(e.patience); time.Now().Before(deadline); {
		if err := settle(); err != nil {
			return nil, err
		}
		if a := newAlarm(); !e.Arm(event, a.wake) {
			return a, nil
		}
	}
	return nil, errors.New("with nothing to do, Arm always returns true, so a waiter could never sleep")
}

// idle returns an error unless Poll finds nothing.
func (e *end) idle() error {
	h, _, ok, err := e.Poll()
	if ok {
		e.Release()
		return fmt.Errorf("a frame that nobody sent, or a duplicate: header %+v", h)
	}
	return err
}

func (e *end) put(h transport.Header, p []byte) error {
	return e.until(transport.Writable, "no room for the frame", func() (bool, error) {
		err := e.Send(h, p)
		if errors.Is(err, transport.ErrFull) {
			return false, nil
		}
		return true, err
	})
}

// next returns a frame that the caller must release.
func (e *end) next() (h transport.Header, p []byte, err error) {
	err = e.until(transport.Readable, "nothing arrived", func() (ok bool, err error) {
		h, p, ok, err = e.Poll()
		return ok, err
	})
	return h, p, err
}

func (e *end) send(r run) error {
	var buf []byte
	for i := r.First; i < r.First+r.Count; i++ {
		h, size := r.frame(i)
		if !e.spoil || cap(buf) < size {
			buf = make([]byte, size)
		}
		if err := e.put(h, suite.Paint(buf[:size], i)); err != nil {
			return fmt.Errorf("send frame %d of %d bytes: %w", i, size, err)
		}
		if e.spoil {
			clear(buf[:size])
		}
	}
	return nil
}

func (e *end) receive(r run) error {
	for i := r.First; i < r.First+r.Count; i++ {
		h, p, err := e.next()
		if err == nil {
			err = r.check(i, h, p)
			e.Release()
		}
		if err != nil {
			return fmt.Errorf("receive frame %d: %w", i, err)
		}
	}
	return nil
}

func (r run) check(i int, h transport.Header, p []byte) error {
	switch want, size := r.frame(i); {
	case h != want:
		return fmt.Errorf("got header %+v, not %+v: a frame was lost, repeated, reordered or damaged", h, want)
	case len(p) != size:
		return fmt.Errorf("got %d bytes, not %d", len(p), size)
	}
	return suite.Painted(p, i)
}

// fill extends a run of equal frames until Send refuses one.
func (e *end) fill(r *run) error {
	for r.Count*(r.Size+16) < 256<<20 {
		i := r.First + r.Count
		h, size := r.frame(i)
		switch err := e.Send(h, suite.Paint(make([]byte, size), i)); {
		case err == transport.ErrFull: //nolint:errorlint // the contract says unwrapped
			return nil
		case errors.Is(err, transport.ErrFull):
			return fmt.Errorf("ErrFull must not be wrapped: %w", err)
		case err != nil:
			return fmt.Errorf("send frame %d: %w", i, err)
		}
		r.Count++
	}
	return errors.New("no back-pressure: Send took 256 MiB that nobody reads")
}

// leave sends and flushes last frames that nobody is reading yet: one, and up to
// three more if there is room.
func (e *end) leave() (run, error) {
	r := one(0, transport.MinFrame)
	err := e.send(r)
	for err == nil && r.Count < 4 {
		h, size := r.frame(r.Count)
		if err = e.Send(h, suite.Paint(make([]byte, size), r.Count)); err == nil {
			r.Count++
		}
	}
	if err == nil || errors.Is(err, transport.ErrFull) {
		err = e.flush()
	}
	return r, err
}

func (e *end) flush() error {
	ctx, cancel := context.WithTimeout(e.ctx, e.patience)
	defer cancel()
	return e.Flush(ctx)
}

// ended returns an error unless the next thing is the peer's end, for good.
func (e *end) ended() error {
	for range 2 {
		h, _, err := e.next()
		if err == nil {
			e.Release()
			return fmt.Errorf("got a frame with header %+v, not ErrGone", h)
		}
		if !errors.Is(err, transport.ErrGone) {
			return fmt.Errorf("after the peer's end, Poll must report ErrGone: %w", err)
		}
	}
	return nil
}
