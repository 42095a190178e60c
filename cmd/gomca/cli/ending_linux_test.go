package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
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

func TestAPanicIsPrintedAndBlamedThoughItsRankEndsLast(t *testing.T) {
	job := newJob(t, "panic")
	job.start()
	lines, status := job.finish()
	require.Contains(t, lines, "panic: the first cause")
	require.Equal(t, "gomca: rank 1 exited with status 2", lines[len(lines)-1])
	require.Equal(t, 2, status)
}

func TestARankThatExitsBeforeInitFailsTheOthersAtOnce(t *testing.T) {
	job := newJob(t, "shirk", "--mca", "init_timeout", "1h")
	job.start()
	lines, status := job.finish()
	require.Equal(t, 3, status)
	require.Contains(t, starting(lines, "failed: ")[0], "rank 2 exited with status 0 before the job had started")
}

func TestARanksChildIsAJobOfItsOwn(t *testing.T) {
	job := newProcess(t, slices.Concat([]string{"run", "-np", "3", "sh", "-c", `"$@"; exit`, "wrapper"}, self(t, "rank", "parent"))...)
	job.start()
	lines, status := job.finish()
	require.Zero(t, status, "%q", lines)
	require.ElementsMatch(t, []string{"size 1", "size 1", "again 3", "again 3", "again 3"}, lines)
}

func TestASignalSentTwiceLeavesRanksTheirGrace(t *testing.T) {
	job := newProcess(t, "run", "-n", "1", "sh", "-c", `trap 'echo asked; read -r line; echo tidy; exit 0' TERM QUIT; echo up; while :; do sleep 1 & wait; done`)
	input, err := job.StdinPipe()
	require.NoError(t, err)
	job.start()
	require.Equal(t, "up", job.line())
	// The launcher is stopped meanwhile, so that it gets them together however slowly they are sent.
	// They differ, since two of one kind would merge.
	require.NoError(t, job.Process.Signal(syscall.SIGSTOP))
	awaitState(t, strconv.Itoa(job.Process.Pid), true)
	for _, sig := range []os.Signal{syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGCONT} {
		require.NoError(t, job.Process.Signal(sig))
	}
	require.Equal(t, "asked", job.line())
	require.NoError(t, input.Close())
	lines, status := job.finish()
	require.Equal(t, []string{"tidy"}, lines)
	require.Zero(t, status)

	job = newProcess(t, "run", "-n", "1", "--grace", "1ms", "sh", "-c", `trap '' TERM; echo up; sleep 5; echo survived`)
	job.start()
	require.Equal(t, "up", job.line())
	require.NoError(t, job.Process.Signal(syscall.SIGTERM))
	_, status = job.finish()
	require.Equal(t, 128+int(syscall.SIGKILL), status)
}

func TestARedrawnLineShowsAndANonBlockingStdoutLosesNothing(t *testing.T) {
	job := newProcess(t, "run", "-n", "1", "--tag-output", "sh", "-c", `printf '1%%\r2%%'; read -r line; head -c 1000000 /dev/zero`)
	input, err := job.StdinPipe()
	require.NoError(t, err)
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	shared := int(w.Fd())
	require.NoError(t, unix.SetNonblock(shared, false))
	job.Stdout = w
	require.NoError(t, job.Start())
	const progress = "[0] 1%\r[0] 2%"
	got := make([]byte, len(progress))
	_, err = io.ReadFull(r, got)
	require.NoError(t, err)
	require.Equal(t, progress, string(got))

	require.NoError(t, errors.Join(unix.SetNonblock(shared, true), w.Close(), input.Close()))
	rest, err := io.ReadAll(iotest.HalfReader(r))
	require.NoError(t, errors.Join(err, job.Wait()))
	require.Len(t, rest, 1000001)
}
