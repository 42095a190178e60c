//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

var switchCounts = regexp.MustCompile(`(?m)^(State|\w*ctxt_switches):.*$`)

// threadActivity returns text that changes whenever a thread of a process has run.
func threadActivity(r rank, pid int64) string {
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	r.ok(err)
	var all [][]byte
	for _, file := range files {
		status, _ := os.ReadFile(file) // a thread may have ended
		all = append(all, switchCounts.FindAll(status, -1)...)
	}
	return fmt.Sprintf("%s", all)
}

// Go's monitor thread, which preempts goroutines, sleeps with the process. A
// message that wakes the process must wake it too.
func TestGoroutinesShareAProcessorAfterAWakeUp(t *testing.T) {
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			pid := []int64{int64(os.Getpid())}
			if r.Rank() == 0 {
				_, err := r.Recv(r.ctx, 1, 0, comm.AsBytes(pid))
				r.ok(err)
				last, since := "", time.Now()
				r.eventually("every thread of rank 1 sleeps", func() bool {
					if now := threadActivity(r, pid[0]); now != last {
						last, since = now, time.Now()
					}
					return time.Since(since) > 50*time.Millisecond
				})
				r.notify(1)
				r.await(1)
				return
			}
			runtime.GOMAXPROCS(1)
			r.ok(r.Send(r.ctx, 0, 0, comm.AsBytes(pid)))
			r.await(0)
			var ran atomic.Bool
			go ran.Store(true)
			for start := time.Now(); !ran.Load(); {
				if time.Since(start) > 10*time.Second {
					require.FailNow(t, "a goroutine that computes was never preempted")
				}
			}
			r.notify(0)
		})
	}, pathAuto, pathTCP)
}
