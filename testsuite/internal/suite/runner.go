package suite

import (
	"context"
	"errors"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"time"
)

// A run that has found a fault is in a hurry, since most later cases may fail by waiting. All of
// these times are multiplied by [Slowdown].
const (
	firstPatience = 10 * time.Second
	laterPatience = 2 * time.Second
	// failingRun is how long after its start a run with a failure is cut short.
	failingRun = 25 * time.Second
)

// Slowdown is the value of GOMCATEST_SLOWDOWN. Without that it is 4 under the race detector or an
// emulator, and otherwise 1.
var Slowdown = sync.OnceValue(func() time.Duration {
	if n, err := strconv.Atoi(os.Getenv("GOMCATEST_SLOWDOWN")); err == nil && n > 0 {
		return time.Duration(n)
	}
	if Instrumented() {
		return 4
	}
	return 1
})

// Instrumented reports whether the race detector or an emulator shares the process.
func Instrumented() bool {
	build, ok := debug.ReadBuildInfo()
	return os.Getenv("GOMCATEST_EXEC") != "" || ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

var errCutShort = errors.New("not checked: the run has failed already, and was cut short")

// A runner runs the cases of one run.
type runner struct {
	deadline time.Time // counts once a case has failed
	failed   bool
}

func newRunner() *runner { return &runner{deadline: time.Now().Add(Slowdown() * failingRun)} }

func (r *runner) run(ctx context.Context, c Case) Result {
	if !r.failed {
		result := RunCase(ctx, c, Slowdown()*firstPatience)
		r.failed = result.Failed
		return result
	}
	ctx, cancel := context.WithDeadlineCause(ctx, r.deadline, errCutShort)
	defer cancel()
	result := runCase(ctx, c, Slowdown()*laterPatience, 2*Slowdown()*firstPatience)
	if result.Failed && errors.Is(context.Cause(ctx), errCutShort) {
		result.Failed, result.Skipped, result.Messages = false, true, []string{errCutShort.Error()}
	}
	return result
}

// RunCase runs one case, which may take twice as long as any one of its steps.
func RunCase(ctx context.Context, c Case, patience time.Duration) Result {
	return runCase(ctx, c, patience, 2*patience)
}
