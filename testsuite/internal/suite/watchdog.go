package suite

import (
	"context"
	"crypto/rand"
	"fmt"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

// grace is how long a case gets to notice that its context has ended.
const grace = time.Second

// runCase runs the body and then the cleanups, each under the watchdog.
func runCase(parent context.Context, c Case, patience, limit time.Duration) Result {
	if parent.Err() != nil {
		return Result{Name: c.Name, Failed: true, Messages: []string{fmt.Sprintf("not run: %v", context.Cause(parent))}}
	}
	start := time.Now()
	ctx, cancel := context.WithCancel(parent)
	r := &recorder{ctx: ctx, cancel: cancel, patience: patience, label: rand.Text(), helpers: map[string]bool{}}

	body := r.start(func() { c.Run(r) })
	r.await(ctx, body, limit, "the case")
	if parent.Err() != nil {
		r.fail(fmt.Sprintf("the case was interrupted: %v", context.Cause(parent)))
	}
	cancel()
	r.await(context.Background(), body, min(grace, patience), "the case")
	// Closing the fixture is often what frees a stuck case, and it stops the
	// case's processes, so every cleanup gets its turn whatever came before.
	cleaning, stop := context.WithCancel(context.Background())
	defer stop()
	if r.hasFailed() {
		defer time.AfterFunc(grace, stop).Stop()
	}
	for cleanup := r.popCleanup(); cleanup != nil; cleanup = r.popCleanup() {
		done := r.start(cleanup)
		if !r.await(cleaning, done, limit, "a cleanup") {
			stop()
			r.await(context.Background(), done, grace/50, "a cleanup")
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
				r.fail(describePanic(v))
			} else if !returned && !r.decided() {
				r.fail("the goroutine exited without FailNow or Skipf")
			}
		}()
		pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("case", r.label)))
		debug.SetPanicOnFault(true) // a component may unmap memory that it lent
		f()
		returned = true
	}()
	return done
}

// await reports whether done closed before ctx ended. If the limit passes first, the case fails.
func (r *recorder) await(ctx context.Context, done <-chan struct{}, limit time.Duration, what string) bool {
	select {
	case <-done:
		return true
	case <-ctx.Done():
	case <-time.After(limit):
		r.fail(fmt.Sprintf("%s hung: no result after %v\n%s", what, limit, r.stacks()))
	}
	return false
}

// stacks shows where the goroutines are that the case has started, directly or not.
func (r *recorder) stacks() string {
	const maxStacks = 6
	var steps, others []string
	for _, stack := range goroutineStacks() {
		switch text := "a goroutine is in" + tidyStack(stack); {
		case !strings.Contains(stack, r.label):
		case strings.Contains(stack, "/testsuite/"):
			steps = append(steps, text)
		default:
			others = append(others, text)
		}
	}
	all := slices.Concat(steps, others)
	return strings.Join(all[:min(len(all), maxStacks)], "\n")
}
