package commtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gomca/gomca/framework/comm"
)

// grace is how long ranks have to end by themselves once the job has failed.
const grace = 2 * time.Second

// Run runs body once for each of ranks ranks, each in a goroutine, and returns
// when all have returned and been closed. If a rank returns an error or panics,
// or the time is up, Run cancels ctx and stops the test as t.Fatal does.
func Run(t testing.TB, ranks int, body func(ctx context.Context, c *comm.Comm) error, opts ...Option) {
	t.Helper()
	cfg := newConfig(t, ranks, opts)
	if len(cfg.mayDie) > 0 {
		t.Fatalf("commtest: ExpectDeath needs a process for each rank; use Spawn")
	}
	cfg.placeJob(t, ranks)
	// Not t.Context, which has ended by the time that cleanups run.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	type event struct {
		rank int
		err  error // nil: the rank has ended
	}
	events := make(chan event, 2*ranks)
	running := make(map[int]bool)
	for rank := range ranks {
		running[rank] = true
		go func() {
			defer func() { events <- event{rank: rank} }()
			cfg.runRank(ctx, rank, body, func(err error) { events <- event{rank, err} })
		}()
	}

	var faults []string
	watchdog := time.NewTimer(cfg.timeout)
	defer watchdog.Stop()
	end := func() {
		if ctx.Err() == nil {
			cancel()
			watchdog.Reset(grace)
		}
	}
	for len(running) > 0 {
		select {
		case e := <-events:
			switch {
			case e.err == nil:
				delete(running, e.rank)
			case ctx.Err() != nil && errors.Is(e.err, context.Canceled): // our own doing
			default:
				faults = append(faults, fmt.Sprintf("rank %d: %v", e.rank, e.err))
				end()
			}
		case <-watchdog.C:
			stuck := slices.Sorted(maps.Keys(running))
			if ctx.Err() != nil {
				faults = append(faults, fmt.Sprintf("ranks %v ignored the end of their context and are still running", stuck))
				clear(running)
				break
			}
			stacks := make([]byte, 1<<20)
			faults = append(faults, timeoutFault(stuck, cfg.timeout)+"\n"+string(stacks[:runtime.Stack(stacks, true)]))
			end()
		}
	}
	if t.Skipped() { // by a rank
		t.SkipNow()
	}
	report(t, faults)
}

func timeoutFault(stuck []int, timeout time.Duration) string {
	return fmt.Sprintf("ranks %v had not ended after %v; if they need longer, use WithTimeout", stuck, timeout)
}

// report stops the test if there are faults, the first of which is the cause.
func report(t testing.TB, faults []string) {
	t.Helper()
	if len(faults) > 0 {
		t.Fatalf("commtest: %s", strings.Join(faults, "\nthen "))
	}
}
