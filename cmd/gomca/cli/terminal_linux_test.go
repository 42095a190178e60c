package cli

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/cmd/gomca/internal/ptytest"
)

// A console is an interactive bash on a terminal, in which $G is the command.
type console struct {
	*testing.T
	master *os.File
	screen []byte
}

func newConsole(t *testing.T) *console {
	t.Parallel()
	if _, err := exec.LookPath("bash"); err != nil && os.Getenv("CI_REQUIRE_ALL") == "" {
		t.Skipf("needs bash: %v", err)
	}
	master, tty := ptytest.Open(t)
	defer tty.Close()

	bash := exec.Command("bash", "--norc", "--noediting", "-ib")
	bash.Env = slices.Concat(newProcess(t).Env, []string{"PS1=ready>", "HISTFILE=/dev/null", "LC_ALL=C", "G=" + strings.Join(self(t), " ")})
	bash.Stdin, bash.Stdout, bash.Stderr = tty, tty, tty
	bash.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	require.NoError(t, bash.Start())
	t.Cleanup(func() { _, _ = master.Close(), bash.Wait() }) // the hang-up ends it and its jobs
	require.NoError(t, master.SetDeadline(time.Now().Add(time.Minute)))
	c := &console{T: t, master: master}
	c.enter("stty -echo; echo $((6*7))\n", "42\r\nready>")
	return c
}

// enter types some keys, and waits until a pattern appears. It returns the screen up to there, and the
// pattern's groups.
func (c *console) enter(keys, pattern string) []string {
	c.Helper()
	_, err := c.master.WriteString(keys)
	require.NoError(c, err)
	for want, buf := regexp.MustCompile("(?s)^.*?"+pattern), make([]byte, 4096); ; {
		if match := want.FindStringSubmatch(string(c.screen)); match != nil {
			c.screen = c.screen[len(match[0]):]
			return match
		}
		n, err := c.master.Read(buf)
		require.NoError(c, err, "waiting for %q in %q", pattern, c.screen)
		c.screen = append(c.screen, buf[:n]...)
	}
}

func awaitState(t *testing.T, pid string, stopped bool) {
	t.Helper()
	require.Eventually(t, func() bool {
		stat, _ := os.ReadFile("/proc/" + pid + "/stat")
		return strings.Contains(string(stat), ") T ") == stopped
	}, time.Minute, time.Millisecond, "process "+pid+" stopped: "+strconv.FormatBool(stopped))
}

// launchers are a job, and a job inside another.
var launchers = map[string]string{"plain": "$G run -n 1", "nested": "$G run -n 1 $G run -n 1"}

func TestCtrlCEndsALoopOfJobs(t *testing.T) {
	for name, run := range launchers {
		t.Run(name, func(t *testing.T) {
			c := newConsole(t)
			c.enter("for i in 1 2; do "+run+" sh -c \"echo round $i; exec sleep 100\"; done\n", "round 1")
			require.NotContains(t, c.enter("\x03", "ready>")[0], "round 2")
			c.enter("echo status $?\n", "status 130")
		})
	}
}

func TestOnlyAJobInTheForegroundRunsAfterCtrlZOrReadsTheTerminal(t *testing.T) {
	for name, run := range launchers {
		t.Run(name, func(t *testing.T) {
			c := newConsole(t)
			// The shell's wait returns when the job stops, which it does at its first read.
			c.enter(run+` sh -c 'while read -r line; do echo "got $line"; done' & wait $!; echo shell $((1+1))`+"\n", "shell 2")
			c.enter("fg\nfirst\n", "got first")
			c.enter("second\n", "got second")
			c.enter("\x04echo status $?\n", "status 0")

			pids := c.enter(run+` sh -c 'echo pids $$ $PPID; exec sleep 100'`+"\n", `pids (\d+) (\d+)\s`)
			rank, launcher := pids[1], pids[2]
			c.enter("\x1a", "Stopped")
			awaitState(t, rank, true)
			awaitState(t, launcher, true) // an inner one stops last, and would miss an earlier SIGCONT
			c.enter("bg\n", "&")
			awaitState(t, rank, false)
			c.enter("kill %%; wait $!; echo status $?\n", "status 143")
		})
	}
}
