// Package puppet runs the second process of a conformance case.
//
// The puppet is the running executable, started again. It finds its subject in an environment
// variable, reads orders from one pipe and writes a reply to each on another, all as JSON. It
// exits when the first pipe ends, whatever it is doing, so it cannot outlive its parent.
package puppet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gomca/gomca/testsuite/internal/reexec"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

const (
	ordersFd  = 3
	repliesFd = 4
)

// Serve returns false in an ordinary process. In a puppet it obeys orders and exits. Only if
// start fails, as when the subject is not registered yet, does it return true, leaving the work
// to a later call.
func Serve[Subject, Order, Reply any](variable string, start func(Subject) (obey func(Order) Reply, err error)) bool {
	spec := os.Getenv(variable)
	if spec == "" {
		return false
	}
	// Looking the subject up may start a plugin, which must inherit none of this.
	syscall.CloseOnExec(ordersFd)
	syscall.CloseOnExec(repliesFd)
	_ = os.Unsetenv(variable)
	var subject Subject
	var obey func(Order) Reply
	err := json.Unmarshal([]byte(spec), &subject)
	if err == nil {
		obey, err = start(subject)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "conformance: second process:", err)
		_ = os.Setenv(variable, spec)
		return true
	}
	orders := make(chan Order, 16)
	go func() {
		for in := json.NewDecoder(os.NewFile(ordersFd, "orders")); ; {
			var o Order
			if in.Decode(&o) != nil {
				os.Exit(0)
			}
			orders <- o
		}
	}()
	for out := json.NewEncoder(os.NewFile(repliesFd, "replies")); ; {
		_ = out.Encode(obey(<-orders)) // if the parent has gone, the orders end too
	}
}

// TestArgs returns this test binary's arguments, changed to run only the
// named test and to write none of its parent's logs and profiles.
func TestArgs(test string) []string {
	args := []string{reexec.RunFlag(test)}
	for rest := os.Args[1:]; len(rest) > 0; rest = rest[1:] {
		name, _, hasValue := strings.Cut(strings.TrimLeft(rest[0], "-"), "=")
		switch {
		case name == "test.short", !strings.HasPrefix(name, "test."):
			args = append(args, rest[0])
		case !hasValue && len(rest) > 1 && !strings.HasPrefix(rest[1], "-"):
			rest = rest[1:] // the flag's value
		}
	}
	return args
}

// A Process is a case's handle on its puppet. Its methods end the case if the puppet breaks.
type Process[Order, Reply any] struct {
	*os.Process
	t        suite.T
	patience time.Duration // for a reply: more than the puppet's own, so that its complaint comes first
	orders   *json.Encoder
	replies  *json.Decoder
	pipe     *os.File // under replies
	// Wait returns once the puppet has exited.
	Wait   func() error
	output bytes.Buffer // readable after that
}

// Start starts a puppet, which is killed when the case ends. With args, this executable must
// come to a call of [Serve].
func Start[Order, Reply, Subject any](t suite.T, variable string, subject Subject, args []string) *Process[Order, Reply] {
	cmd, err := reexec.Command(args...)
	suite.Must(t, "find this program", err)
	spec, err := json.Marshal(subject)
	suite.Must(t, "describe the subject", err)
	theirOrders, orders := pipe(t)
	replies, theirReplies := pipe(t)
	p := &Process[Order, Reply]{t: t, patience: 5*suite.Slowdown()*time.Second + t.Patience(), orders: json.NewEncoder(orders), replies: json.NewDecoder(replies), pipe: replies}

	cmd.Env = append(cmd.Env, variable+"="+string(spec))
	cmd.ExtraFiles = []*os.File{theirOrders, theirReplies}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.output, &p.output, time.Second
	if err := cmd.Start(); err != nil {
		t.Fatalf("start the second process: %v (under an emulator, set GOMCATEST_EXEC to its command)", err)
	}
	_, _ = theirOrders.Close(), theirReplies.Close()
	p.Process, p.Wait = cmd.Process, sync.OnceValue(cmd.Wait)
	context.AfterFunc(t.Context(), func() { _ = replies.Close() })
	t.Cleanup(func() {
		p.Kill()
		if output := p.output.String(); strings.Contains(output, "DATA RACE") {
			t.Errorf("the second process:\n%s", output)
		} else if output != "" {
			t.Logf("the second process:\n%s", output)
		}
	})
	return p
}

func pipe(t suite.T) (r, w *os.File) {
	r, w, err := os.Pipe()
	suite.Must(t, "make a pipe", err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

// Begin gives an order and does not wait for it to be carried out.
func (p *Process[Order, Reply]) Begin(o Order) {
	suite.Must(p.t, "give the second process an order", p.orders.Encode(o))
}

// Answer returns the reply to the oldest order.
func (p *Process[Order, Reply]) Answer() (got Reply) {
	err := p.pipe.SetReadDeadline(time.Now().Add(p.patience))
	if err == nil {
		err = p.replies.Decode(&got)
	}
	if err != nil {
		p.Kill()
		p.t.Fatalf("no answer from the second process: %v", errors.Join(err, p.Wait()))
	}
	return got
}

// Kill returns once the puppet is dead.
func (p *Process[Order, Reply]) Kill() {
	_ = p.Process.Kill()
	_ = p.Wait()
}
