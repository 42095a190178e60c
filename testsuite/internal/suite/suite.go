// Package suite runs conformance cases, inside go test or outside it.
//
// A [Case] is named for a behaviour and written against [T], the part of
// [testing.T] that cases need. It builds its own fixture and undoes it with
// T.Cleanup, so cases are independent. Each runs on a goroutine of its own under
// a watchdog: a failure, a panic, a memory fault or a hang fails that case and
// the next one runs. A panic on a goroutine that the case or its component
// started still ends the process, as it does everywhere in Go.
//
// [Test] makes the cases subtests. [Run] reports results as values, for a
// command, or for a test that expects a broken component to fail.
package suite

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/internal/selection"
)

// DefaultTimeout is how long a case may take unless it says otherwise.
const DefaultTimeout = time.Minute

// Patience is how long one step that must happen may take.
const Patience = 20 * time.Second

// T is a case's view of its run; testify's assert and require accept it. The
// methods mean what those of [testing.T] do, and are safe from any goroutine.
// Fatalf, FailNow and Skipf end the goroutine that calls them.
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
	// Context is cancelled when the case ends or runs out of time, before the
	// cleanups run.
	Context() context.Context
}

// A Case checks one behaviour.
type Case struct {
	Name string
	Run  func(T)
	// Timeout limits the case, and then its cleanups. Zero means [DefaultTimeout].
	Timeout time.Duration
}

// A Result is the outcome of a case.
type Result = conformance.Result

// Test runs each case as a subtest of t, one after another.
func Test(t *testing.T, cases []Case) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			result := runCase(t.Context(), c)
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
	for _, c := range cases {
		report(runCase(ctx, c))
	}
}

// Check is Run for the cases that ctx selects, with the verdict that package
// conformance describes. Report may be nil.
func Check(ctx context.Context, cases []Case, report func(Result)) error {
	var names []string
	var ran, failed int
	for _, c := range cases {
		names = append(names, c.Name)
		if !selection.Has(ctx, c.Name) {
			continue
		}
		result := runCase(ctx, c)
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

// ExpectFailure runs the named case, which a broken component must fail, and returns its messages.
func ExpectFailure(t *testing.T, cases []Case, name string) string {
	t.Helper()
	i := slices.IndexFunc(cases, func(c Case) bool { return c.Name == name })
	if i < 0 {
		t.Fatalf("there is no case %s", name)
	}
	result := runCase(t.Context(), cases[i])
	messages := strings.Join(result.Messages, "\n")
	if t.Log(messages); !result.Failed {
		t.Fatalf("%s passed a broken component", name)
	}
	return messages
}
