//go:build linux

package hosts

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

// Under gomca run, a rank is this binary with launchedArg and a role.
const launchedArg = "launched"

// A role is what a rank does once all ranks have exchanged messages.
type role string

const (
	finishes  role = "finishes"  // prints its transports
	sleeps    role = "sleeps"    // waits to be ended, whatever its peers do
	deadlocks role = "deadlocks" // receives from the next rank
	fails     role = "fails"     // exits with failureStatus
	outlives  role = "outlives"  // waits for the last rank to die, and then meets the others
)

const failureStatus = 7

func (r role) play(ctx context.Context, c *comm.Comm) error {
	var all []int
	for rank := range c.Size() {
		all = append(all, rank)
	}
	if err := exchangeWith(ctx, c, all); err != nil {
		return err
	}
	fmt.Printf("rank %d of %d is process %d\n", c.Rank(), c.Size(), os.Getpid())
	err := c.Barrier(ctx)
	switch last := c.Size() - 1; r {
	case finishes:
		var transports []string
		for _, peer := range c.Stats().Peers {
			transports = append(transports, peer.Transport)
		}
		fmt.Println(transports)
	case sleeps:
		time.Sleep(3 * patience)
	case deadlocks:
		_, err = c.Recv(ctx, (c.Rank()+1)%c.Size(), 100, nil)
	case fails:
		os.Exit(failureStatus)
	case outlives:
		_, err = c.Recv(ctx, last, 100, nil)
		if errors.Is(err, comm.ErrPeerGone) {
			err = exchangeWith(ctx, c, all[:last])
			fmt.Println("survivors met:", err == nil)
		}
	}
	return err
}

// command returns the command line of a rank.
func (r role) command() []string { return []string{os.Args[0], launchedArg, string(r)} }

// A cluster is some hosts and the gomca command.
type cluster struct {
	*testing.T
	gomca string
	hosts []*host
}

// A launcher is one gomca run.
type launcher struct {
	t   *testing.T
	cmd *exec.Cmd
	log string // the file that has its output and errors
}

func (c cluster) rendezvous() string {
	return netip.AddrPortFrom(c.hosts[0].in(front.v4), rendezvousPort).String()
}

// launch starts a host's launcher. A flag overrides what is given here.
func (c cluster) launch(host, ranks int, program []string, flags ...string) *launcher {
	c.Helper()
	return c.start(host, []string{"GOMCA_SECRET=" + secret}, slices.Concat([]string{
		"-n", strconv.Itoa(ranks), "--hosts", strconv.Itoa(len(c.hosts)), "--host-rank", strconv.Itoa(host), "--rendezvous", c.rendezvous(),
	}, flags, program)...)
}

// launchAll starts a launcher on every host, with one rank for each.
func (c cluster) launchAll(r role, flags ...string) (all []*launcher) {
	c.Helper()
	for host := range c.hosts {
		all = append(all, c.launch(host, 1, r.command(), flags...))
	}
	return all
}

// start runs gomca run on a host, with only these arguments and variables.
func (c cluster) start(host int, env []string, args ...string) *launcher {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	dir := c.TempDir()
	l := &launcher{c.T, exec.CommandContext(ctx, c.gomca, append([]string{"run"}, args...)...), filepath.Join(dir, "log")}
	log, err := os.Create(l.log)
	require.NoError(c, err)
	defer log.Close()
	l.cmd.Stdout, l.cmd.Stderr = log, log
	l.cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "GORACE=atexit_sleep_ms=0"}, env...)
	l.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	c.Cleanup(func() {
		cancel()
		_ = l.cmd.Wait() // the test may have waited already
		if c.Failed() {
			c.Logf("%v on host %d:\n%s", args, host, l.output())
		}
	})
	require.NoError(c, c.hosts[host].do(l.cmd.Start))
	return l
}

func (l *launcher) output() string {
	text, err := os.ReadFile(l.log)
	require.NoError(l.t, err)
	return string(text)
}

// await waits for output that matches a pattern, and returns the submatches.
func (l *launcher) await(pattern string) []string {
	l.t.Helper()
	wanted := regexp.MustCompile(pattern)
	require.Eventually(l.t, func() bool { return wanted.MatchString(l.output()) }, patience, 5*time.Millisecond, pattern)
	return wanted.FindStringSubmatch(l.output())
}

// awaitRank waits until a rank has joined, and returns its folder in /proc.
func (l *launcher) awaitRank() string {
	l.t.Helper()
	return "/proc/" + l.await(`is process (\d+)\n`)[1]
}

// ends waits for the launcher, and checks its status and that its output matches each pattern.
func (l *launcher) ends(status int, patterns ...string) {
	l.t.Helper()
	_ = l.cmd.Wait() // ProcessState has the result
	require.Equal(l.t, status, l.cmd.ProcessState.ExitCode())
	for _, pattern := range patterns {
		require.Regexp(l.t, pattern, l.output())
	}
}

// awaitEnd waits until a process is gone or a zombie.
func awaitEnd(t *testing.T, proc string) {
	t.Helper()
	require.Eventually(t, func() bool {
		stat, err := os.ReadFile(proc + "/stat")
		return err != nil || strings.Contains(string(stat), ") Z ")
	}, patience, 5*time.Millisecond, "%s lives on", proc)
}
