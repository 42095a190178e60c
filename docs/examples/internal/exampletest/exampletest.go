// Package exampletest builds the examples and runs them as a user would.
package exampletest

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/testsuite/testprogram"
)

// timeout is how long a process may run before it is killed.
const timeout = time.Minute

// An Example is the program in the test's folder, built, and the launcher.
type Example struct{ program, launcher string }

// Build builds both, to last as long as the test.
func Build(t *testing.T) Example {
	t.Helper()
	source, err := os.Getwd()
	require.NoError(t, err)
	return Example{testprogram.Build(t, source), testprogram.Build(t, testprogram.Gomca)}
}

// Start starts the program by itself, with extra NAME=value variables.
func (e Example) Start(t *testing.T, env []string, args ...string) *Process {
	t.Helper()
	return start(t, env, e.program, args)
}

// Launch starts the program under "gomca run" with the given flags.
func (e Example) Launch(t *testing.T, ranks int, flags []string, args ...string) *Process {
	t.Helper()
	run := []string{"run", "-n", strconv.Itoa(ranks)}
	return start(t, nil, e.launcher, slices.Concat(run, flags, []string{e.program}, args))
}

// A Process is a running command. It is killed when its test ends.
type Process struct {
	t              *testing.T
	cmd            *exec.Cmd
	lines          *bufio.Scanner // of standard error
	stdout, stderr strings.Builder
}

func start(t *testing.T, env []string, name string, args []string) *Process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	p := &Process{t: t, cmd: exec.CommandContext(ctx, name, args...)}
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GOMCA_") })
	p.cmd.Env = slices.Concat(inherited, []string{"XDG_CONFIG_HOME=" + t.TempDir()}, env)
	p.cmd.Stdout = &p.stdout
	stderr, err := p.cmd.StderrPipe()
	require.NoError(t, err)
	p.lines = bufio.NewScanner(stderr)
	require.NoError(t, p.cmd.Start())
	t.Cleanup(func() { _ = p.cmd.Wait() }) // the test's context has ended by now
	return p
}

// NextLog waits for the next line of standard error, and fails the test if
// there is none.
func (p *Process) NextLog() string {
	p.t.Helper()
	require.True(p.t, p.scan(), "standard error ended after:\n%s", &p.stderr)
	return p.lines.Text()
}

func (p *Process) scan() bool {
	if !p.lines.Scan() {
		return false
	}
	fmt.Fprintln(&p.stderr, p.lines.Text())
	return true
}

// Wait waits for the process to end, and returns all that it printed. The test
// fails unless it exited with one of the given statuses.
func (p *Process) Wait(statuses ...int) (stdout, stderr string) {
	p.t.Helper()
	for p.scan() {
	}
	err := p.cmd.Wait()
	require.Contains(p.t, statuses, p.cmd.ProcessState.ExitCode(), "%v\n%s", err, &p.stderr)
	return p.stdout.String(), p.stderr.String()
}

// Lines splits output into lines, without their ends.
func Lines(output string) []string {
	return strings.FieldsFunc(output, func(r rune) bool { return r == '\n' })
}
