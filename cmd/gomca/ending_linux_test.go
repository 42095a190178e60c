package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// requireNamelessMemory asserts that all that a process shares goes with its last
// user. Unlike a listing of /dev/shm, that does not depend on other programs.
func requireNamelessMemory(t *testing.T, pid int) (segments int) {
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)) // it may have exited
	for line := range strings.Lines(string(maps)) {
		if strings.HasSuffix(strings.Fields(line)[1], "s") {
			require.Contains(t, line, "/memfd:")
			segments++
		}
	}
	return segments
}

func TestSignalAtAnyStageLeavesNothing(t *testing.T) {
	const launching, launcher, lastRank = "launching", -1, 2
	for _, stage := range []string{launching, stageArriving, stageExchanging, stageIdle, stageBusy, stageClosing} {
		for name, victim := range map[string]int{"launcher": launcher, "rank 0": 0, "last rank": lastRank} {
			if stage == launching && victim != launcher || stage == stageClosing && victim == 0 {
				continue // that rank may not be there
			}
			for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
				t.Run(fmt.Sprint(stage, "/", name, "/", unix.SignalName(sig)), func(t *testing.T) {
					t.Parallel()
					job, ranks := newJob(t, stage), 3
					if stage == launching {
						job, ranks = newJob(t, stageArriving, "-n", "24"), 1
					}
					job.start()
					pids := job.ready(ranks)
					for _, pid := range pids {
						if segments := requireNamelessMemory(t, pid); stage == stageBusy {
							require.Positive(t, segments)
						}
					}
					pids[launcher] = job.Process.Pid
					require.NoError(t, syscall.Kill(pids[victim], sig))
					lines, status := job.finish()
					require.NotZero(t, status, "%q", lines)
					require.Empty(t, append(filesIn(t, job.tmp), filesIn(t, job.home)...))
					named, _ := filepath.Glob("/dev/shm/*gomca*")
					require.Empty(t, named)
				})
			}
		}
	}
}

func TestRankKilledDuringInitFailsTheOthers(t *testing.T) {
	job := newJob(t, stageExchanging, "--keep-going")
	job.start()
	require.NoError(t, syscall.Kill(job.ready(3)[2], syscall.SIGKILL))
	lines, _ := job.finish()
	failures := starting(lines, "failed: ")
	require.Len(t, failures, 2, "%q", lines)
	for _, failure := range failures {
		require.Contains(t, failure, "rank 2 died")
	}
}

func TestLeftoverSocketNeverBlocksARestart(t *testing.T) {
	dir := t.TempDir()
	startRank := func(rank, task string) *process {
		p := newProcess(t, "rank", task)
		p.Env = append(p.Env, "GOMCA_SIZE=2", "GOMCA_RANK="+rank, "GOMCA_RENDEZVOUS="+filepath.Join(dir, "job"))
		p.start()
		return p
	}
	killed := startRank("0", stageArriving)
	require.Eventually(t, func() bool {
		secret, _ := os.ReadFile(filepath.Join(dir, "job.secret"))
		return len(secret) > 0
	}, time.Minute, time.Millisecond)
	require.NoError(t, killed.Process.Kill())
	killed.finish()
	require.Equal(t, []string{"job", "job.secret"}, filesIn(t, dir))

	for _, p := range []*process{startRank("1", "report"), startRank("0", "report")} {
		lines, status := p.finish()
		require.Zero(t, status, "%q", lines)
	}
	require.Empty(t, filesIn(t, dir))
}

func TestKeepGoingNamesTheRankThatFailedFirst(t *testing.T) {
	job := newJob(t, "fail", "--keep-going")
	input, err := job.StdinPipe()
	require.NoError(t, err)
	job.start()
	require.Equal(t, "gomca run: rank 1 exited with status 7; the others run on", job.line())
	require.NoError(t, input.Close())
	lines, status := job.finish()
	require.Equal(t, 7, status)
	require.ElementsMatch(t, []string{"0 exited with status 10; the others run on", "2 exited with status 12; the others run on"},
		starting(lines, "gomca run: rank "))
	require.Equal(t, "gomca: rank 1 exited with status 7", lines[len(lines)-1])
}

func TestRankThatCausedTheFailuresIsNamedThoughItExitsLast(t *testing.T) {
	job := newJob(t, "cascade", "--keep-going")
	input, err := job.StdinPipe()
	require.NoError(t, err)
	job.start()
	for range 2 {
		require.Regexp(t, "rank [12] exited with status 1[12]", job.line())
	}
	require.NoError(t, input.Close())
	lines, status := job.finish()
	require.Equal(t, 7, status)
	require.Equal(t, "gomca: rank 0 exited with status 7", lines[len(lines)-1])
}
