package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/p2p"
)

// A starter runs a communicator's Starts on its duplicate, one after another, in a goroutine that lasts until
// the communicator closes. Any failure of a Start revokes the duplicate.
type starter struct {
	duplicate *Communicator

	mu     sync.Mutex
	wake   sync.Cond
	queue  []start // not yet begun
	busy   bool    // one is running
	closed bool
}

type start struct {
	ctx     context.Context
	f       func(context.Context, *Communicator) error
	task    p2p.Task
	unwatch func() bool // nil unless its context is being watched
}

var errExited = errors.New("comm: the function of a Start has called runtime.Goexit")

// Start runs f in the background on the communicator's duplicate, after the functions of the earlier Starts.
func (c *Communicator) Start(ctx context.Context, f func(context.Context, *Communicator) error) p2p.Request {
	task, request := c.members.TagSpace(p2p.Messages).NewTask()
	s, err := c.needStarter()
	if err == nil {
		err = s.enqueue(start{ctx: ctx, f: f, task: task})
	}
	if err != nil {
		task.Finish(err)
		return request
	}
	s.yield()
	return request
}

// yield lets a Start begin even if there is one processor, and its caller goes on to compute. Once is
// not enough: for fairness, the scheduler now and then resumes the goroutine that has just yielded.
func (s *starter) yield() {
	runtime.Gosched()
	for s.isWaking() {
		runtime.Gosched()
	}
}

// isWaking reports whether the worker is free, and has yet to take a Start that is queued.
func (s *starter) isWaking() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.busy && len(s.queue) > 0
}

func (c *Communicator) needStarter() (*starter, error) {
	c.starterMu.Lock()
	defer c.starterMu.Unlock()
	if c.starter != nil {
		return c.starter, nil
	}
	s := new(starter)
	var err error
	c.job.Poller.Do(func() { s.duplicate, err = c.needDuplicate() })
	if err != nil {
		return nil, err
	}
	s.duplicate.chooseAlgorithms()
	s.wake.L, c.starter = &s.mu, s
	go s.work()
	return s, nil
}

// enqueue has the context watched if the Start must wait for its turn. If that ends first, the watcher
// finishes the Start, and the worker skips it.
func (s *starter) enqueue(next start) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return link.ErrClosed
	}
	if next.ctx.Done() != nil && (s.busy || len(s.queue) > 0) {
		ctx, task := next.ctx, next.task
		next.unwatch = context.AfterFunc(ctx, func() {
			s.revokeForCancel(ctx)
			task.Finish(ctx.Err())
		})
	}
	s.queue = append(s.queue, next)
	s.wake.Signal()
	return nil
}

func (s *starter) revokeForCancel(ctx context.Context) {
	s.duplicate.Revoke("a Start was cancelled before it began: " + ctx.Err().Error())
}

// next waits for a Start. It reports false once the communicator has closed and none is left.
func (s *starter) next() (next start, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy = false
	for len(s.queue) == 0 && !s.closed {
		s.wake.Wait()
	}
	if len(s.queue) == 0 {
		return start{}, false
	}
	next, s.queue[0], s.busy = s.queue[0], start{}, true
	if len(s.queue) == 1 {
		s.queue = s.queue[:0] // so that one Start at a time allocates nothing
	} else {
		s.queue = s.queue[1:]
	}
	return next, true
}

func (s *starter) work() {
	for next, ok := s.next(); ok; next, ok = s.next() {
		ours := next.unwatch == nil || next.unwatch()
		if ours {
			s.run(&next)
		} else { // the next must not begin in its place
			s.revokeForCancel(next.ctx)
		}
	}
}

// run finishes a Start however its function ends. If that ends the goroutine, another takes over.
func (s *starter) run(next *start) {
	err, returned := errExited, false
	defer func() {
		if p := recover(); p != nil {
			err, returned = fmt.Errorf("comm: the function of a Start has panicked: %v\n\n%s", p, debug.Stack()), true
		}
		if err != nil {
			s.duplicate.Revoke("a Start failed: " + err.Error())
		}
		next.task.Finish(err)
		if !returned {
			go s.work()
		}
	}()
	result := cmp.Or(s.duplicate.members.TagSpace(p2p.Messages).Err(), next.ctx.Err())
	if result == nil {
		result = next.f(next.ctx, s.duplicate)
	}
	err, returned = result, true
}

// endStarts closes the duplicate of a communicator that has been closed. That fails its Starts, and their
// goroutine then ends.
func (c *Communicator) endStarts(died bool) {
	c.starterMu.Lock()
	s := c.starter
	c.starterMu.Unlock()
	var duplicate *Communicator
	c.job.Poller.Do(func() { duplicate = c.duplicate })
	if duplicate != nil {
		_ = duplicate.Close(died) // the Start whose sends it drops reports that
	}
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.wake.Signal()
}
