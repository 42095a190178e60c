// Package conformance holds what the suites, such as pooltest and
// transporttest, share when they run outside go test.
//
// Each suite has a function Check, which runs its cases one after another on a
// registered component and reports a [Result] for each. Check returns nil if no
// case failed, an error that matches [ErrFailed] if some did, and any other
// error if none could be run. [Only] narrows a run to some of the cases.
package conformance

import (
	"context"
	"errors"
	"regexp"
	"time"

	"github.com/gomca/gomca/testsuite/internal/selection"
)

// ErrFailed means that a component failed at least one case.
var ErrFailed = errors.New("conformance failed")

// A Result is the outcome of a case. At most one of Failed and Skipped is set,
// and with neither the case passed. Fields may be added.
type Result struct {
	// Name is the behaviour that the case checks, and its subtest's name in Run.
	Name            string
	Failed, Skipped bool
	// Messages are the errors, logs and the reason for a skip, in order.
	Messages []string
	Duration time.Duration

	_ struct{}
}

// Only returns a context under which Check runs and reports only the cases
// whose names match pattern. A nil pattern selects them all.
func Only(ctx context.Context, pattern *regexp.Regexp) context.Context {
	return selection.With(ctx, pattern)
}
