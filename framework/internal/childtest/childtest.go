// Package childtest gives a package's tests other processes to talk to.
//
// A child is the test binary, started again. It reads orders on its standard input and writes a
// report for each on its standard output, all as JSON, and exits when its input ends.
package childtest

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const variable = "GOMCATEST_CHILD"

// IsChild reports whether [Start] has started this process. TestMain must then call [Obey].
func IsChild() bool { return os.Getenv(variable) != "" }

// A reply is a report as it travels, with the text of the step's error.
type reply[Report any] struct {
	Report Report
	Err    string
}

// Obey calls step for each order, and returns when there are no more.
func Obey[Order, Report any](step func(Order, *Report) error) {
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var o Order
		if err := in.Decode(&o); err != nil {
			return
		}
		var r reply[Report]
		if err := step(o, &r.Report); err != nil {
			r.Err = err.Error()
		}
		if err := out.Encode(r); err != nil {
			return
		}
	}
}

// Become makes this process another user's, which needs root.
func Become(uid, gid int) error {
	return errors.Join(syscall.Setgroups(nil), syscall.Setgid(gid), syscall.Setuid(uid))
}

// A Child is a test's handle on another process. Its methods fail the test if that breaks.
type Child[Order, Report any] struct {
	Process *os.Process

	t       *testing.T
	cmd     *exec.Cmd
	orders  io.WriteCloser
	replies *json.Decoder
}

// Start starts a child, behind the words of GOMCATEST_EXEC. It is killed when the test ends, or when
// its lifetime does.
func Start[Order, Report any](t *testing.T, lifetime time.Duration) *Child[Order, Report] {
	self, err := os.Executable()
	require.NoError(t, err)
	args := append(strings.Fields(os.Getenv("GOMCATEST_EXEC")), self)
	ctx, cancel := context.WithTimeout(t.Context(), lifetime)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append(os.Environ(), variable+"=1", "GOMAXPROCS=2", "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return &Child[Order, Report]{Process: cmd.Process, t: t, cmd: cmd, orders: in, replies: json.NewDecoder(out)}
}

// Begin gives an order, and does not wait for it to be carried out.
func (c *Child[Order, Report]) Begin(o Order) {
	c.t.Helper()
	require.NoError(c.t, json.NewEncoder(c.orders).Encode(o))
}

// next waits for the outcome of the oldest order. Of the step's error only the text is left.
func (c *Child[Order, Report]) next() (Report, error) {
	c.t.Helper()
	var r reply[Report]
	require.NoError(c.t, c.replies.Decode(&r), "child %d has ended", c.Process.Pid)
	if r.Err != "" {
		return r.Report, errors.New(r.Err)
	}
	return r.Report, nil
}

// Result waits for the report on the oldest order, which must succeed.
func (c *Child[Order, Report]) Result() Report {
	c.t.Helper()
	r, err := c.next()
	require.NoError(c.t, err)
	return r
}

// Do has the child carry out an order, which must succeed.
func (c *Child[Order, Report]) Do(o Order) Report {
	c.t.Helper()
	c.Begin(o)
	r, err := c.next()
	require.NoError(c.t, err, "%+v", o)
	return r
}

// Try has the child carry out an order that may fail.
func (c *Child[Order, Report]) Try(o Order) error {
	c.t.Helper()
	c.Begin(o)
	_, err := c.next()
	return err
}

// Exit ends the child, which closes nothing first.
func (c *Child[Order, Report]) Exit() {
	c.t.Helper()
	require.NoError(c.t, c.orders.Close())
	require.NoError(c.t, c.cmd.Wait())
}

// Kill returns once the child is dead. It fails the test if the child had ended by itself.
func (c *Child[Order, Report]) Kill() {
	c.t.Helper()
	require.NoError(c.t, c.Process.Kill())
	require.ErrorContains(c.t, c.cmd.Wait(), "killed")
}
