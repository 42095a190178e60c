package collective

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/p2p"
)

// A starter runs a group's Starts, one after another, in a goroutine that lasts until the group closes.
//
// They share a duplicate of the group. Making it must not be one of the group's collective calls, since
// the program may be making those meanwhile. So the members learn each other's serial numbers for it from
// an election, which has messages of its own. Any failure of a Start revokes the duplicate. That may
// happen before it is open, and the other members then hear of it when the election is over.
type starter struct {
	group, duplicate *Group
	opened           chan struct{} // closed when the duplicate is open, or openErr says why it never will be
	openErr          error

	mu     sync.Mutex
	wake   sync.Cond
	queue  []start // not yet begun
	busy   bool    // one is running
	closed bool
}

type start struct {
	ctx     context.Context
	f       func(context.Context, *Group) error
	task    p2p.Task
	unwatch func() bool // nil unless its context is being watched
}

var errExited = errors.New("comm: the function of a Start has called runtime.Goexit")

// Start runs f in the background on the group's duplicate, after the functions of the earlier Starts.
func (g *Group) Start(ctx context.Context, f func(context.Context, *Group) error) p2p.Request {
	task, request := g.members.Context(p2p.Messages).NewTask()
	s, err := g.needStarter()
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

func (g *Group) needStarter() (*starter, error) {
	g.starterMu.Lock()
	defer g.starterMu.Unlock()
	if g.starter != nil {
		return g.starter, nil
	}
	if err := g.members.Context(p2p.Agreements).Err(); err != nil {
		return nil, err
	}
	duplicate, err := g.job.newGroup(nil)
	if err != nil {
		g.Revoke(err.Error()) // there is no other way to tell the ranks that wait for this one
		return nil, err
	}
	g.job.Poller.Do(func() {
		duplicate.runsStartsOf, duplicate.revoked = g, make(chan struct{})
		g.adopt(duplicate)
	})
	s := &starter{group: g, duplicate: duplicate, opened: make(chan struct{})}
	s.wake.L, g.starter = &s.mu, s
	go s.open()
	go s.work()
	return s, nil
}

// open runs the election. A failure that may pass fails the Starts, but the other members still need this one.
func (s *starter) open() {
	defer close(s.opened)
	g := s.group
	series := &g.series[forStart]
	series.mu.Lock()
	defer series.mu.Unlock()
	enter := func() (uint64, error) { return s.duplicate.members.Serial(), nil }
	elected, err := g.elect(context.Background(), forStart, enter)
	for series.current != nil && g.members.Context(p2p.Agreements).Err() == nil {
		s.duplicate.Revoke(err.Error())
		elected, err = g.elect(context.Background(), forStart, enter)
	}
	if gone := slices.IndexFunc(elected, func(serial uint64) bool { return serial <= ended }); err == nil && gone >= 0 {
		err = &link.PeerError{Rank: gone, Err: link.ErrPeerGone}
	}
	s.openErr = err
	if err == nil {
		g.openElected(s.duplicate, elected)
	}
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

// next waits for a Start. It reports false once the group has closed and none is left.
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
	result := s.awaitDuplicate(next.ctx)
	if result == nil {
		result = next.f(next.ctx, s.duplicate)
	}
	err, returned = result, true
}

// awaitDuplicate returns nil if a Start may begin.
func (s *starter) awaitDuplicate(ctx context.Context) error {
	opened := false
	select {
	case <-s.opened: // the usual case, which is far cheaper on its own
		opened = true
	default:
		select {
		case <-s.opened:
			opened = true
		case <-s.duplicate.revoked:
		case <-ctx.Done():
		}
	}
	if err := s.duplicate.members.Context(p2p.Messages).Err(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil || !opened {
		return err
	}
	return s.openErr
}

// closeStarter fails the group's Starts, and lets their goroutine end. The group's elections have ended.
func (g *Group) closeStarter(died bool) {
	g.starterMu.Lock()
	s := g.starter
	g.starterMu.Unlock()
	if s == nil {
		return
	}
	<-s.opened
	_ = s.duplicate.Close(died) // the Start whose sends it drops reports that
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.wake.Signal()
}
