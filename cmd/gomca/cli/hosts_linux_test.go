package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

var addresses atomic.Uint32

// freeAddress returns one that nothing else will take. The host is a loopback address of this process's own, and
// the port lies below those that the kernel hands out, any of which might be gone before a launcher binds it.
func freeAddress() string {
	pid := os.Getpid()
	return fmt.Sprintf("127.%d.%d.%d:%d", 1+pid>>16, byte(pid>>8), byte(pid), 20000+addresses.Add(1)%10000)
}

func newLauncher(t *testing.T, address string, host, hosts, n int, rest ...string) *process {
	p := newProcess(t, append(strings.Fields(fmt.Sprintf("run -n %d --hosts %d --rendezvous %s", n, hosts, address)), rest...)...)
	p.Env = append(p.Env, "GOMCA_SECRET=between launchers", "JOB_COMPLETION_INDEX="+strconv.Itoa(host))
	return p
}

// startHosts starts a launcher for each count of ranks, host 0 last.
func startHosts(t *testing.T, counts []int, rest ...string) []*process {
	address, all := freeAddress(), make([]*process, len(counts))
	for host, n := range slices.Backward(counts) {
		all[host] = newLauncher(t, address, host, len(counts), n, rest...)
		all[host].start()
	}
	return all
}

func requireEnd(t *testing.T, launchers []*process, status int, text string) {
	t.Helper()
	for _, p := range launchers {
		lines, got := p.finish()
		require.Contains(t, strings.Join(starting(lines, "gomca: "), "\n"), text, "%q", lines)
		require.True(t, got == status, "status %d: %q", got, lines)
	}
}

func TestHostsNumberTheirRanks(t *testing.T) {
	t.Parallel()
	want := [][]string{{"[0] size 6", "[1] size 6"}, {"[2] size 6"}, {"[3] size 6", "[4] size 6", "[5] size 6"}}
	for host, p := range startHosts(t, []int{2, 1, 3}, append([]string{"--tag-output"}, self(t, "rank", "size")...)...) {
		lines, status := p.finish()
		require.ElementsMatch(t, want[host], lines)
		require.Zero(t, status)
	}
}

func TestHostsEndTogether(t *testing.T) {
	t.Parallel()
	counts := []int{1, 2, 1}
	for name, c := range map[string]struct {
		host, rank int // a rank of -1 is the launcher
		signal     syscall.Signal
		status     int
		text       string
	}{
		"rank":       {1, 2, syscall.SIGKILL, 137, "host 1: rank 2 was killed"},
		"signal":     {2, -1, syscall.SIGTERM, 143, "host 2 got SIGTERM"},
		"launcher 1": {1, -1, syscall.SIGKILL, 1, "launcher of host 1 has died"},
		"launcher 0": {0, -1, syscall.SIGKILL, 1, "launcher of host 0 has died"},
	} {
		for _, stage := range []string{stageArriving, stageIdle} {
			t.Run(name+"/"+stage, func(t *testing.T) {
				t.Parallel()
				all := startHosts(t, counts, self(t, "rank", stage)...)
				victim := all[c.host].Process.Pid
				for host, p := range all {
					if pid, ok := p.ready(counts[host])[c.rank]; ok {
						victim = pid
					}
				}
				require.NoError(t, syscall.Kill(victim, c.signal))
				if c.rank < 0 && c.signal == syscall.SIGKILL {
					all[c.host].finish()
					all = slices.Delete(all, c.host, c.host+1)
				}
				requireEnd(t, all, c.status, c.text)
			})
		}
	}
}

func TestHostsPassOnSignalsThatRanksHandle(t *testing.T) {
	t.Parallel()
	all := startHosts(t, []int{1, 1, 1}, "sh", "-c", `trap 'echo usr1' USR1; trap 'exit 0' TERM; (trap '' USR1; echo up; exec sleep 100) & wait; wait`)
	for _, p := range all {
		require.Equal(t, "up", p.line())
	}
	require.NoError(t, all[1].Process.Signal(syscall.SIGUSR1))
	for _, p := range all {
		require.Equal(t, "usr1", p.line())
	}
	require.NoError(t, all[2].Process.Signal(syscall.SIGTERM))
	requireEnd(t, all, 0, "")
}

func TestHostsKeepGoing(t *testing.T) {
	t.Parallel()
	address := freeAddress()
	survivor := newLauncher(t, address, 0, 3, 1, "--keep-going", "sh", "-c", "echo up; cat; echo survived")
	input, err := survivor.StdinPipe()
	require.NoError(t, err)
	failing := newLauncher(t, address, 1, 3, 1, "--keep-going", "sh", "-c", "exit 7")
	dying := newLauncher(t, address, 2, 3, 1, "--keep-going", "sleep", "100")
	for _, p := range []*process{survivor, failing, dying} {
		p.start()
	}
	require.ElementsMatch(t, []string{"up", "gomca run: host 1: rank 1 exited with status 7; the others run on"}, []string{survivor.line(), survivor.line()})
	require.NoError(t, dying.Process.Kill())
	dying.finish()
	require.Contains(t, survivor.line(), "launcher of host 2 has died")
	require.NoError(t, input.Close())
	require.Equal(t, "survived", survivor.line())
	requireEnd(t, []*process{survivor, failing}, 7, "host 1: rank 1 exited with status 7")
}

func TestHostsThatCannotStart(t *testing.T) {
	t.Parallel()
	type launcher struct {
		host, hosts int
		rest        string
	}
	for text, c := range map[string]struct {
		status    int
		launchers []launcher
	}{
		"host 1 did not arrive":                               {1, []launcher{{0, 2, "--mca init_timeout 100ms true"}}},
		"another launcher has joined it as host 1":            {1, []launcher{{1, 2, "--mca init_timeout 100ms true"}}},
		"be host 1; give each its own --host-rank":            {1, []launcher{{0, 3, "true"}, {1, 3, "true"}, {1, 3, "true"}}},
		"host 0 has size 2; give every host the same --hosts": {1, []launcher{{0, 2, "true"}, {1, 3, "true"}}},
		"host 1 and host 0 disagree on --keep-going":          {1, []launcher{{0, 2, "true"}, {1, 2, "--keep-going true"}}},
		"give it to host 0":                                   {1, []launcher{{0, 2, "true"}, {1, 2, "--report true"}}},
		`host 1: cannot run "./none"`:                         {127, []launcher{{0, 2, "true"}, {1, 2, "./none"}}},
		"host 0: --trace: open none/t":                        {1, []launcher{{0, 2, "--trace none/t true"}, {1, 2, "sleep 100"}}},
		"host 1: rank 1 exited with status 1":                 {1, []launcher{{0, 2, "sleep 100"}, {1, 2, "false"}}},
		"JOB_COMPLETION_INDEX gives host 2":                   {1, []launcher{{2, 2, "true"}}},
		"--hosts needs --rendezvous with host 0's name a":     {1, []launcher{{0, 2, "--rendezvous /tmp/s true"}}},
	} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			address := freeAddress()
			var all []*process
			for _, l := range c.launchers {
				p := newLauncher(t, address, l.host, l.hosts, 1, strings.Fields(l.rest)...)
				p.start()
				all = append(all, p)
			}
			requireEnd(t, all, c.status, text)
		})
	}
}

func TestRunRefusesSeparateJobs(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "run", "-n", "1", "true")
	p.Env = append(p.Env, "GOMCA_SIZE=2", "GOMCA_RENDEZVOUS=127.0.0.1:7000")
	p.start()
	requireEnd(t, []*process{p}, 1, "--hosts")
}

func TestHostZeroNamesADeadlockAcrossHosts(t *testing.T) {
	t.Parallel()
	address, args := freeAddress(), append([]string{"--dump-after", "100ms"}, self(t, "rank", "deadlock")...)
	all := []*process{newLauncher(t, address, 0, 2, 1, args...), newLauncher(t, address, 1, 2, 2, args...)}
	input, err := all[0].StdinPipe()
	require.NoError(t, err)
	all[0].start()
	all[1].start()
	for line := ""; !strings.Contains(line, "deadlock: rank 0 waits for rank 1"); {
		line = all[0].line()
	}
	require.NoError(t, input.Close())
	lines, status := all[1].finish()
	require.Empty(t, lines)
	require.Zero(t, status)
	requireEnd(t, all[:1], 0, "")
}

func TestHostZeroReportsAndTracesAllRanks(t *testing.T) {
	t.Parallel()
	all := startHosts(t, []int{1, 2}, append([]string{"--report", "--trace", "t.json"}, self(t, "rank", "calls")...)...)
	lines, status := all[0].finish()
	require.Zero(t, status, "%q", lines)
	for rank := range 3 {
		require.Len(t, starting(lines, strconv.Itoa(rank)+" "), 1, "%q", lines)
	}
	require.NotContains(t, strings.Join(lines, "\n"), "did not call Close")
	lines, _ = all[1].finish()
	require.Empty(t, append(lines, filesIn(t, all[1].home)...))

	text, err := os.ReadFile(filepath.Join(all[0].home, "t.json"))
	require.NoError(t, err)
	var events []struct {
		Name string
		Pid  int
	}
	require.NoError(t, json.Unmarshal(text, &events))
	sends := map[int]int{}
	for _, e := range events {
		if e.Name == "Send" {
			sends[e.Pid]++
		}
	}
	require.Equal(t, map[int]int{1: 2000, 2: 2000, 3: 2000}, sends)
}
