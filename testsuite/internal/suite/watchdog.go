package suite

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"
)

const (
	// grace is how long a case gets to notice that its context has ended.
	grace = time.Second
	// maxDump bounds the stacks that the report of a hang holds.
	maxDump = 32 << 10
)

// runCase runs the body and then the cleanups, each under the watchdog.
func runCase(parent context.Context, c Case) Result {
	if parent.Err() != nil {
		return Result{Name: c.Name, Failed: true, Messages: []string{fmt.Sprintf("not run: %v", context.Cause(parent))}}
	}
	start := time.Now()
	limit := cmp.Or(c.Timeout, DefaultTimeout)
	ctx, cancel := context.WithCancel(parent)
	r := &recorder{ctx: ctx, helpers: map[string]bool{}}

	body := r.start(func() { c.Run(r) })
	finished := r.await(parent, body, limit, "the case")
	cancel()
	if !finished {
		limit = min(limit, grace)
		select {
		case <-body:
		case <-time.After(limit):
		}
	}
	// Closing the fixture is often what frees a stuck case, and it stops the
	// case's processes, so every cleanup gets its turn whatever came before.
	for cleanup := r.popCleanup(); cleanup != nil; cleanup = r.popCleanup() {
		if !r.await(context.WithoutCancel(parent), r.start(cleanup), limit, "a cleanup") {
			limit = min(limit, grace)
		}
	}
	result := r.finish()
	result.Name, result.Duration = c.Name, time.Since(start)
	return result
}

// start runs f on a new goroutine, and closes the channel however that ends.
func (r *recorder) start(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		returned := false
		defer func() {
			if v := recover(); v != nil {
				r.fail(fmt.Sprintf("panic: %v\n%s", v, debug.Stack()))
			} else if !returned && !r.decided() {
				r.fail("the goroutine exited without FailNow or Skipf")
			}
		}()
		debug.SetPanicOnFault(true) // a component may unmap memory that it lent
		f()
		returned = true
	}()
	return done
}

// await reports whether done closed in time, and fails the case if not.
func (r *recorder) await(ctx context.Context, done <-chan struct{}, limit time.Duration, what string) bool {
	watchdog := time.NewTimer(limit)
	defer watchdog.Stop()
	select {
	case <-done:
		if ctx.Err() == nil {
			return true
		}
	case <-ctx.Done():
	case <-watchdog.C:
		dump := make([]byte, maxDump)
		r.fail(fmt.Sprintf("%s hung: no result after %v", what, limit))
		r.record(string(dump[:runtime.Stack(dump, true)]))
		return false
	}
	r.fail(fmt.Sprintf("%s was interrupted: %v", what, context.Cause(ctx)))
	return false
}
