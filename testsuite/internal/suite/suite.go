// Package suite runs conformance cases, inside go test or outside it.
//
// A [Case] is named for a behaviour and written against [T], the part of
// [testing.T] that cases need. It builds its own fixture and undoes it with
// T.Cleanup, so cases are independent. Each runs on a goroutine of its own under
// a watchdog. The first failure, panic, memory fault or hang ends that case, and
// the next one runs. A panic on a goroutine that the case or its component
// started still ends the process, as it does everywhere in Go.
//
// [Test] makes the cases subtests. [Run] reports results as values, for a
// command, or for a test that expects a broken component to fail.
package suite

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/internal/selection"
)

// T is a case's view of its run; testify's assert and require accept it. The
// methods mean what those of [testing.T] do, and are safe from any goroutine.
// Fatalf, FailNow and Skipf end the goroutine that calls them. Only the first
// failure is reported, since later ones follow from it.
type T interface {
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	FailNow()
	Skipf(format string, args ...any)
	Logf(format string, args ...any)
	Helper()
	// Cleanup adds a function to run after the case, last added first, however
	// the case ends. After a hang it runs while the case is still stuck.
	Cleanup(func())
	// Context is cancelled when the case ends, fails or runs out of time, before the
	// cleanups run.
	Context() context.Context
	// Patience is how long one step that must happen may take.
	Patience() time.Duration
}

// A Case checks one behaviour.
type Case struct {
	Name string
	Run  func(T)
}

// A Result is the outcome of a case.
type Result = conformance.Result

// Test runs each case as a subtest of t, one after another.
func Test(t *testing.T, cases []Case) {
	t.Helper()
	r := newRunner()
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			result := r.run(t.Context(), c)
			for _, message := range result.Messages {
				_, _ = fmt.Fprintln(t.Output(), message)
			}
			switch {
			case result.Failed:
				t.Fail()
			case result.Skipped:
				t.SkipNow()
			}
		})
	}
}

// Run runs the cases one after another and calls report once for each, on the
// calling goroutine. If ctx ends, the running case and those after it fail.
func Run(ctx context.Context, cases []Case, report func(Result)) {
	r := newRunner()
	for _, c := range cases {
		report(r.run(ctx, c))
	}
}

// Check is Run for the cases that ctx selects, with the verdict that package
// conformance describes. Report may be nil.
func Check(ctx context.Context, cases []Case, report func(Result)) error {
	var names []string
	var ran, failed int
	r := newRunner()
	for _, c := range cases {
		names = append(names, c.Name)
		if !selection.Has(ctx, c.Name) {
			continue
		}
		result := r.run(ctx, c)
		ran++
		if result.Failed {
			failed++
		}
		if report != nil {
			report(result)
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%w: interrupted at %s: %w", conformance.ErrFailed, c.Name, context.Cause(ctx))
		}
	}
	switch {
	case ran == 0:
		return fmt.Errorf("no case matches the pattern; the cases are %s", strings.Join(names, ", "))
	case failed > 0:
		return fmt.Errorf("%w in %d of %d cases", conformance.ErrFailed, failed, ran)
	}
	return nil
}
