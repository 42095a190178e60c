package suite

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"time"
)

// A recorder is the T of one case. Goroutines that outlive the case may go on
// calling it, to no effect on the result.
type recorder struct {
	ctx      context.Context
	cancel   func()
	patience time.Duration
	label    string // of the case's goroutines

	mu              sync.Mutex // guards the rest
	failed, skipped bool
	messages        []string
	helpers         map[string]bool // functions that messages are not attributed to
	cleanups        []func()
	finished        bool
}

func (r *recorder) Context() context.Context { return r.ctx }

func (r *recorder) Patience() time.Duration { return r.patience }

func (r *recorder) Logf(format string, args ...any) { r.record(r.locate(format, args...)) }

func (r *recorder) Errorf(format string, args ...any) { r.fail(r.locate(format, args...)) }

func (r *recorder) Fatalf(format string, args ...any) {
	r.fail(r.locate(format, args...))
	runtime.Goexit()
}

func (r *recorder) FailNow() {
	r.fail("")
	runtime.Goexit()
}

func (r *recorder) Skipf(format string, args ...any) {
	r.record(r.locate(format, args...))
	r.mu.Lock()
	r.skipped = true
	r.mu.Unlock()
	runtime.Goexit()
}

func (r *recorder) Helper() {
	var pc [1]uintptr
	frame, _ := runtime.CallersFrames(pc[:runtime.Callers(2, pc[:])]).Next()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.helpers[frame.Function] = true
}

// Cleanup runs f at once if the case has been given up, as nothing else would.
func (r *recorder) Cleanup(f func()) {
	r.mu.Lock()
	finished := r.finished
	if !finished {
		r.cleanups = append(r.cleanups, f)
	}
	r.mu.Unlock()
	if finished {
		f()
	}
}

// popCleanup returns the newest cleanup, or nil, after which none is queued.
func (r *recorder) popCleanup() func() {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := len(r.cleanups) - 1
	if last < 0 {
		r.finished = true
		return nil
	}
	f := r.cleanups[last]
	r.cleanups = r.cleanups[:last]
	return f
}

// testifyTrace is the list of the suite's own lines with which testify begins a message.
var testifyTrace = regexp.MustCompile(`(?s)^\s*Error Trace:.*?\tError: +\t`)

// locate formats a message after the place of the nearest caller that is no
// helper. Only the methods of T call it, and directly.
func (r *recorder) locate(format string, args ...any) string {
	message := testifyTrace.ReplaceAllString(fmt.Sprintf(format, args...), "")
	var pcs [32]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(3, pcs[:])])
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		frame, more := frames.Next()
		if !more || !r.helpers[frame.Function] {
			return fmt.Sprintf("%s:%d: %s", filepath.Base(frame.File), frame.Line, message)
		}
	}
}

func (r *recorder) fail(message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.failed && message != "" {
		r.messages = append(r.messages, message)
	}
	r.failed = true
	r.cancel()
}

func (r *recorder) record(message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.messages = append(r.messages, message)
}

func (r *recorder) hasFailed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failed
}

// decided reports whether the case has failed or been skipped.
func (r *recorder) decided() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failed || r.skipped
}

func (r *recorder) finish() Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Result{Failed: r.failed, Skipped: r.skipped && !r.failed, Messages: slices.Clone(r.messages)}
}
