package transporttest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/testsuite/internal/reexec"
)

// narrowedArgs returns this test binary's arguments, changed to run only the
// named test and to write none of its parent's logs and profiles.
func narrowedArgs(test string) []string {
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

// A remote is the case's handle on its puppet.
type remote struct {
	f       *fixture
	addr    []byte
	process *os.Process
	orders  *json.Encoder
	replies *json.Decoder
	pipe    *os.File // under replies
	wait    func() error
	output  bytes.Buffer // readable once wait has returned
}

// spawn starts a puppet and has it open its transport.
func (f *fixture) spawn() *remote {
	cmd, err := reexec.Command(f.puppetArgs...)
	f.must(err)
	spec, err := json.Marshal(f.subject)
	f.must(err)
	theirOrders, orders := f.pipe()
	replies, theirReplies := f.pipe()
	r := &remote{f: f, orders: json.NewEncoder(orders), replies: json.NewDecoder(replies), pipe: replies}

	cmd.Env = append(cmd.Env, puppetVariable+"="+string(spec))
	cmd.ExtraFiles = []*os.File{theirOrders, theirReplies}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &r.output, &r.output, time.Second
	if err := cmd.Start(); err != nil {
		f.Fatalf("start the second process: %v (under an emulator, set GOMCATEST_EXEC to its command)", err)
	}
	_, _ = theirOrders.Close(), theirReplies.Close()
	r.process, r.wait = cmd.Process, sync.OnceValue(cmd.Wait)
	f.Cleanup(func() {
		r.kill()
		if output := r.output.String(); strings.Contains(output, "DATA RACE") {
			f.Errorf("the second process:\n%s", output)
		} else if output != "" {
			f.Logf("the second process:\n%s", output)
		}
	})
	r.addr = r.do(order{Verb: doOpen, Secret: string(f.env.Secret)}).Addr
	return r
}

func (f *fixture) pipe() (r, w *os.File) {
	r, w, err := os.Pipe()
	f.must(err)
	f.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

// remotePair returns a connection that we dialled, and the puppet at its other end.
func (f *fixture) remotePair() (*end, *remote) {
	t, r := f.openWith(f.env), f.spawn()
	if !t.Reaches(r.addr) {
		f.Fatalf("Reaches refuses another process on this host, at %q", r.addr)
	}
	r.begin(order{Verb: doAccept})
	return f.joined(r)(t.Dial(f.patient(), r.addr)), r
}

// joined completes a connection that the puppet has begun to dial or accept.
func (f *fixture) joined(r *remote) func(transport.Conn, error) *end {
	return func(c transport.Conn, err error) *end {
		f.must(err)
		f.closeLater("connection", c.Close)
		r.finish()
		return newEnd(c, f.Patience)
	}
}

// begin gives an order and does not wait for it to be carried out.
func (r *remote) begin(o order) { r.f.must(r.orders.Encode(o)) }

// answer returns the reply to the oldest order, even if that failed.
func (r *remote) answer() (got reply) {
	r.f.must(r.pipe.SetReadDeadline(time.Now().Add(2 * r.f.Patience)))
	if err := r.replies.Decode(&got); err != nil {
		r.kill()
		r.f.must(errors.Join(fmt.Errorf("no answer from the second process: %w", err), r.wait()))
	}
	return got
}

func (r *remote) finish() reply {
	got := r.answer()
	if got.Err != "" {
		r.f.Fatalf("in the second process: %s", got.Err)
	}
	return got
}

func (r *remote) do(o order) reply {
	r.begin(o)
	return r.finish()
}

// kill returns once the puppet is dead.
func (r *remote) kill() {
	_ = r.process.Kill()
	_ = r.wait()
}
