//go:build linux

package hosts

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/testsuite/testprogram"
)

func TestOneLauncherOnEachHost(t *testing.T) {
	t.Parallel()
	gomca := testprogram.Build(t, testprogram.Gomca)
	for _, c := range []struct {
		name  string
		hosts int
		run   func(cluster)
	}{
		{"RanksAreNumberedByHost", 3, ranksAreNumberedByHost},
		{"HostRankComesFromTheEnvironment", 2, hostRankComesFromTheEnvironment},
		{"RankFails", 3, rankFails},
		{"RankFailsBeforeInit", 2, rankFailsBeforeInit},
		{"KeepGoing", 3, keepGoing},
		{"KeepGoingAfterALaunchersDeath", 3, keepGoingAfterALaunchersDeath},
		{"ProgramIsMissingOnOneHost", 2, programIsMissingOnOneHost},
		{"SignalToHost0", 2, signalTo(0)},
		{"SignalToHost2", 3, signalTo(2)},
		{"DeathOfHost0", 3, deathOf(0)},
		{"DeathOfHost1", 3, deathOf(1)},
		{"MissingHost", 3, missingHost},
		{"DoubledNumber", 3, doubledNumber},
		{"HostCountsDiffer", 2, hostCountsDiffer},
		{"SecretIsRequired", 2, secretIsRequired},
		{"SeparateJobsAreRefused", 2, separateJobsAreRefused},
		{"DumpFindsADeadlock", 3, dumpFindsADeadlock},
		{"ReportAndTrace", 2, reportAndTrace},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.run(cluster{t, gomca, bridgedHosts(t, c.hosts)})
		})
	}
}

func ranksAreNumberedByHost(c cluster) {
	third := c.launch(2, 2, finishes.command(), "--tag-output")
	second := c.launch(1, 1, finishes.command(), "--tag-output")
	first := c.launch(0, 2, finishes.command(), "--tag-output")
	first.ends(0, `\[0\] \[self vader tcp tcp tcp\]`, `\[1\] rank 1 of 5`)
	second.ends(0, `\[2\] \[tcp tcp self tcp tcp\]`, `\[2\] rank 2 of 5`)
	third.ends(0, `\[3\] \[tcp tcp tcp self vader\]`, `\[4\] rank 4 of 5`)
}

func hostRankComesFromTheEnvironment(c cluster) {
	args := append([]string{"-n", "1", "--hosts", "2", "--rendezvous", c.rendezvous()}, finishes.command()...)
	first := c.start(0, []string{"GOMCA_SECRET=" + secret, "SLURM_NODEID=0"}, args...)
	second := c.start(1, []string{"GOMCA_SECRET=" + secret, "JOB_COMPLETION_INDEX=1"}, args...)
	first.ends(0, "rank 0 of 2")
	second.ends(0, "rank 1 of 2")
}

func rankFails(c cluster) {
	all := []*launcher{c.launch(0, 2, sleeps.command()), c.launch(1, 1, fails.command()), c.launch(2, 1, deadlocks.command())}
	for _, l := range all {
		l.ends(failureStatus, `rank 2 .*exited with status 7`, `host 1\b`)
	}
	awaitEnd(c.T, all[0].awaitRank())
}

func rankFailsBeforeInit(c cluster) {
	for _, l := range []*launcher{c.launch(0, 2, sleeps.command()), c.launch(1, 1, []string{"sh", "-c", "exit 9"})} {
		l.ends(9, `rank 2 .*exited with status 9`, `host 1\b`)
	}
}

func keepGoing(c cluster) {
	var all []*launcher
	for host, r := range []role{outlives, outlives, fails} {
		all = append(all, c.launch(host, 1, r.command(), "--keep-going"))
	}
	for _, l := range all {
		l.ends(failureStatus, `rank 2 .*exited with status 7`, `host 2\b`)
	}
	for _, l := range all[:2] {
		require.Contains(c, l.output(), "survivors met: true")
	}
}

func keepGoingAfterALaunchersDeath(c cluster) {
	var all []*launcher
	for host, r := range []role{outlives, outlives, sleeps} {
		all = append(all, c.launch(host, 1, r.command(), "--keep-going"))
	}
	for _, l := range all {
		l.awaitRank()
	}
	require.NoError(c, all[2].cmd.Process.Kill())
	for _, l := range all[:2] {
		l.ends(1, `host 2\b`, "survivors met: true")
	}
}

func programIsMissingOnOneHost(c cluster) {
	for _, l := range []*launcher{c.launch(0, 1, sleeps.command()), c.launch(1, 1, []string{"./absent"})} {
		l.ends(127, `host 1\b`, "absent")
	}
}

// signalLauncher starts a job, and sends a signal to one launcher once it runs. It returns when every rank has ended.
func signalLauncher(c cluster, host int, signal syscall.Signal) []*launcher {
	all := c.launchAll(sleeps)
	var procs []string
	for _, l := range all {
		procs = append(procs, l.awaitRank())
	}
	require.NoError(c, all[host].cmd.Process.Signal(signal))
	for _, proc := range procs {
		awaitEnd(c.T, proc)
	}
	return all
}

func signalTo(host int) func(cluster) {
	return func(c cluster) {
		for _, l := range signalLauncher(c, host, syscall.SIGTERM) {
			l.ends(128+int(syscall.SIGTERM), "SIGTERM", fmt.Sprintf(`host %d\b`, host))
		}
	}
}

func deathOf(host int) func(cluster) {
	return func(c cluster) {
		for _, l := range slices.Delete(signalLauncher(c, host, syscall.SIGKILL), host, host+1) {
			l.ends(1, fmt.Sprintf(`host %d\b`, host))
		}
	}
}

// missingHost needs host 1 to arrive before host 0 gives up. If host 0 says that it has not, both start
// again with more time.
func missingHost(c cluster) {
	var first, second *launcher
	for _, timeout := range []string{"2s", "6s", "15s"} {
		second = c.launch(1, 1, finishes.command())
		first = c.launch(0, 1, finishes.command(), "--mca", "init_timeout", timeout)
		first.ends(1, "did not arrive")
		if !regexp.MustCompile(`hosts 1\b`).MatchString(first.output()) {
			break
		}
		_ = second.cmd.Process.Kill() // it may have ended
		_ = second.cmd.Wait()
	}
	require.Regexp(c, `host 2\b`, first.output())
	second.ends(1, `host 2\b`)
}

func doubledNumber(c cluster) {
	for _, l := range []*launcher{
		c.launch(0, 1, finishes.command()), c.launch(1, 1, finishes.command()), c.launch(2, 1, finishes.command(), "--host-rank", "1"),
	} {
		l.ends(1, `host 1\b`, `(?i)two|twice`)
	}
}

func hostCountsDiffer(c cluster) {
	for _, l := range []*launcher{c.launch(0, 1, finishes.command()), c.launch(1, 1, finishes.command(), "--hosts", "3")} {
		l.ends(1, `host 1\b`, `--hosts`)
	}
}

func secretIsRequired(c cluster) {
	c.start(0, nil, "-n", "1", "--hosts", "2", "--host-rank", "0", "--rendezvous", c.rendezvous(), "true").ends(1, "secret")
}

func separateJobsAreRefused(c cluster) {
	env := []string{"GOMCA_SIZE=4", "GOMCA_RENDEZVOUS=" + c.rendezvous(), "GOMCA_SECRET=" + secret}
	c.start(0, env, "-n", "2", "true").ends(1, "--hosts")
}

func dumpFindsADeadlock(c cluster) {
	all := c.launchAll(deadlocks, "--dump-after", "100ms")
	all[0].await("deadlock: rank 0 waits for rank 1, which waits for rank 2, which waits for rank 0")
	all[0].await(`rank 2 .*has waited .* in Recv\(rank 0, tag 100`)
	for _, l := range all[1:] {
		require.NotContains(c, l.output(), "has waited")
	}
}

func reportAndTrace(c cluster) {
	var all []*launcher
	dir := c.TempDir()
	for host := range c.hosts {
		all = append(all, c.launch(host, 2, finishes.command(), "--report", "--trace", filepath.Join(dir, strconv.Itoa(host))))
	}
	all[0].ends(0, `(?ms)RANK +ELAPSED.*^ *0 +\d.*^ *1 +\d.*^ *2 +\d.*^ *3 +\d`)
	all[1].ends(0)
	require.NotContains(c, all[0].output(), "did not call Close")
	require.NotContains(c, all[1].output(), "ELAPSED")
	require.NoFileExists(c, filepath.Join(dir, "1"))

	text, err := os.ReadFile(filepath.Join(dir, "0"))
	require.NoError(c, err)
	var trace []struct {
		Name    string
		Pid     int     // the rank plus one
		TS, Dur float64 // in microseconds
	}
	require.NoError(c, json.Unmarshal(text, &trace))
	var entered []int
	lastEntry, firstExit := math.Inf(-1), math.Inf(1)
	for _, event := range trace {
		if event.Name == "Barrier" {
			entered = append(entered, event.Pid-1)
			lastEntry, firstExit = max(lastEntry, event.TS), min(firstExit, event.TS+event.Dur)
		}
	}
	require.ElementsMatch(c, []int{0, 1, 2, 3}, entered)
	const clockError = 100e3
	require.Less(c, lastEntry, firstExit+clockError, "a rank left the barrier before another entered it")
}
