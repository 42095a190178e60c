package plugin

import (
	"context"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// exitGrace is how long a plugin that should be exiting is given to do so.
const exitGrace = time.Second

// A child is the operating system's side of a plugin. It is go-plugin's runner,
// in place of one that has no lifeline and waits for as long as any descendant
// holds the plugin's standard output.
type child struct {
	path, target string // as found, and with links resolved
	env          []string
	socketDir    string

	// Nil unless Start has succeeded.
	cmd      *exec.Cmd
	stdout   *os.File
	lifeline *os.File      // never written; the kernel closes it if we die
	exited   chan struct{} // closed once cmd is reaped
}

func (c *child) Start(context.Context) error {
	stdout, theirStdout, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirStdout.Close()
	theirLifeline, lifeline, err := os.Pipe()
	if err != nil {
		_ = stdout.Close()
		return err
	}
	defer theirLifeline.Close()
	cmd := &exec.Cmd{
		Path:       c.target,
		Args:       []string{c.path},
		Env:        append(c.env, lifelineVariable+"=1"),
		Stdout:     theirStdout,
		Stderr:     os.Stderr,
		ExtraFiles: []*os.File{theirLifeline}, // lifelineFd
		// In a group of its own, it outlasts a signal meant for the job, which
		// the host may handle, and can be killed with its descendants.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if err := cmd.Start(); err != nil {
		_, _ = stdout.Close(), lifeline.Close()
		return err
	}
	c.cmd, c.stdout, c.lifeline, c.exited = cmd, stdout, lifeline, make(chan struct{})
	go func() {
		_ = cmd.Wait() // exitStatus reads the outcome
		close(c.exited)
	}()
	return nil
}

func (c *child) hasExited() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

// awaitExit waits for at most exitGrace.
func (c *child) awaitExit() {
	select {
	case <-c.exited:
	case <-time.After(exitGrace):
	}
}

// exitStatus says how the process ended.
func (c *child) exitStatus() string {
	if c.cmd == nil || !c.hasExited() {
		return "no exit status"
	}
	return c.cmd.ProcessState.String()
}

// dismiss asks the process to exit, and kills it if it does not.
func (c *child) dismiss() {
	if c.cmd == nil {
		return
	}
	_ = c.lifeline.Close()
	c.awaitExit()
	c.kill()
}

// kill returns once the process is reaped. It may be called again.
func (c *child) kill() {
	if c.cmd == nil {
		return
	}
	if !c.hasExited() { // afterwards the number may be somebody else's
		_ = syscall.Kill(-c.cmd.Process.Pid, syscall.SIGKILL)
		_ = c.cmd.Process.Kill() // in case it left its group
	}
	<-c.exited
	_ = c.stdout.Close()
}

func (c *child) removeSocket() {
	if c.socketDir != "" {
		_ = os.RemoveAll(c.socketDir)
	}
}

func (c *child) Kill(context.Context) error { c.kill(); return nil }
func (c *child) Wait(context.Context) error { <-c.exited; return nil }

func (c *child) ID() string {
	if c.cmd == nil {
		return ""
	}
	return strconv.Itoa(c.cmd.Process.Pid)
}

func (c *child) Name() string                  { return c.path }
func (c *child) Stdout() io.ReadCloser         { return c.stdout }
func (*child) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (*child) Diagnose(context.Context) string { return "" }

func (*child) PluginToHost(network, address string) (string, string, error) {
	return network, address, nil
}

func (*child) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}
