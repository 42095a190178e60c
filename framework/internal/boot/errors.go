package boot

import (
	"context"
	"fmt"
)

// A GoneError reports a rank that left before the start was over.
type GoneError struct {
	Rank  int
	Cause string // in the rank's own words, if it gave any
	Exit  string // how its process ended, if a launcher has said
}

func (e *GoneError) Error() string {
	if e.Exit != "" {
		return fmt.Sprintf("rank %d %s before the job had started; every rank must call Init", e.Rank, e.Exit)
	}
	if e.Cause != "" {
		return fmt.Sprintf("rank %d gave up during the start: %s", e.Rank, e.Cause)
	}
	return fmt.Sprintf("rank %d died or gave up during the start; see its own output for the cause", e.Rank)
}

// A timeoutError says who was being waited for. It matches context.DeadlineExceeded.
type timeoutError string

func (e timeoutError) Error() string { return string(e) }
func (e timeoutError) Unwrap() error { return context.DeadlineExceeded }
