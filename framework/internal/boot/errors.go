package boot

import (
	"cmp"
	"context"
	"fmt"

	"github.com/gomca/gomca/framework/internal/ranks"
)

// A GoneError reports a rank that left before the start was over.
type GoneError struct {
	Rank  int
	Cause string // in the rank's own words, if it gave any
	Exit  string // how its process ended, if a launcher has said

	noun string // empty for a rank
}

func (e *GoneError) Error() string {
	who := ranks.Named(cmp.Or(e.noun, "rank"), []int{e.Rank})
	if e.Exit != "" {
		return fmt.Sprintf("%s %s before the job had started; every rank must call Init, and get no error from it", who, e.Exit)
	}
	if e.Cause != "" {
		return fmt.Sprintf("%s gave up during the start: %s", who, e.Cause)
	}
	return who + " died or gave up during the start; see its own output for the cause"
}

// A timeoutError says who was being waited for. It matches context.DeadlineExceeded.
type timeoutError string

func (e timeoutError) Error() string { return string(e) }
func (e timeoutError) Unwrap() error { return context.DeadlineExceeded }
