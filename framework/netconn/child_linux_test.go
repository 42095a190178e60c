package netconn_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gomca/gomca/framework/netconn"
)

const childVariable = "NETCONN_TEST_CHILD"

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		obey()
		return
	}
	goleak.VerifyTestMain(m)
}

// An order is one step for a child: this executable, started again.
type order struct {
	Verb, Path, Transports string
	N                      int
}

type report struct {
	Err                 string
	Transport, Fallback string // of the newest connection
	Peer                netconn.Credentials
	Usage               usage
	CPU                 time.Duration // spent so far
}

type usage struct {
	Private, Shared      int // resident bytes
	Threads, Descriptors int
	Segments             []string // the inode of each mapping of a memfd
}

type child struct {
	t       *testing.T
	cmd     *exec.Cmd
	orders  io.WriteCloser
	reports *json.Decoder
}

func startChild(t *testing.T) *child {
	self, err := os.Executable()
	require.NoError(t, err)
	args := append(strings.Fields(os.Getenv("GOMCATEST_EXEC")), self)
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	c := &child{t: t, cmd: exec.CommandContext(ctx, args[0], args[1:]...)}
	c.cmd.Env = append(os.Environ(), childVariable+"=1", "GOMAXPROCS=2", "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	c.cmd.Stderr = os.Stderr
	c.orders, err = c.cmd.StdinPipe()
	require.NoError(t, err)
	out, err := c.cmd.StdoutPipe()
	require.NoError(t, err)
	c.reports = json.NewDecoder(out)
	require.NoError(t, c.cmd.Start())
	t.Cleanup(func() { cancel(); _ = c.cmd.Wait() })
	return c
}

func (c *child) begin(o order) { require.NoError(c.t, json.NewEncoder(c.orders).Encode(o)) }

func (c *child) result() (r report) {
	c.t.Helper()
	require.NoError(c.t, c.reports.Decode(&r))
	return r
}

func (c *child) do(o order) report {
	c.t.Helper()
	c.begin(o)
	r := c.result()
	require.Empty(c.t, r.Err, "%+v", o)
	return r
}

func (c *child) usage() usage { return c.do(order{Verb: "measure"}).Usage }

// exit ends the child, which closes nothing first.
func (c *child) exit() {
	require.NoError(c.t, c.orders.Close())
	require.NoError(c.t, c.cmd.Wait())
}

func (c *child) kill() {
	require.NoError(c.t, c.cmd.Process.Kill())
	require.ErrorContains(c.t, c.cmd.Wait(), "killed")
}

// A puppet is the state of a child.
type puppet struct {
	listener net.Listener
	conns    []*netconn.Conn
	answers  chan error
}

func obey() {
	p := puppet{answers: make(chan error)}
	for in := json.NewDecoder(os.Stdin); ; {
		var o order
		if in.Decode(&o) != nil {
			return
		}
		var r report
		if err := p.step(o, &r); err != nil {
			r.Err = err.Error()
		}
		if len(p.conns) > 0 {
			name, fallback := p.newest().Transport()
			r.Transport, r.Fallback, r.Peer = name, fmt.Sprint(fallback), p.newest().Peer()
		}
		if json.NewEncoder(os.Stdout).Encode(r) != nil {
			return
		}
	}
}

func (p *puppet) newest() *netconn.Conn { return p.conns[len(p.conns)-1] }

func (p *puppet) step(o order, r *report) (err error) {
	switch o.Verb {
	case "listen":
		p.listener, err = netconn.Listen(o.Path, using(o.Transports))
	case "accept":
		err = p.connect(o.N, p.listener.Accept)
	case "dial":
		options := atOnce(o.Transports)
		err = p.connect(o.N, func() (net.Conn, error) { return netconn.Dial(context.Background(), o.Path, options...) })
	case "send":
		err = send(p.newest(), o.N)
	case "dial by default":
		err = p.connect(1, func() (net.Conn, error) { return netconn.Dial(context.Background(), o.Path) })
	case "receive":
		err = receive(p.newest(), o.N)
	case "become":
		err = errors.Join(syscall.Setgroups(nil), syscall.Setgid(o.N+1), syscall.Setuid(o.N))
	case "limit file size":
		err = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1024, Max: 1024})
	case "limit descriptors":
		err = leaveDescriptors(o.N)
	case "read all":
		for _, c := range p.conns {
			go p.answer(c, o.N)
		}
	case "ask all":
		err = p.ask(p.conns, o.N)
	case "ask one":
		err = p.ask(p.conns[:1], o.N)
	case "close all":
		for _, c := range p.conns {
			err = errors.Join(err, c.Close())
		}
		p.conns = nil
	case "collect":
		debug.FreeOSMemory()
	case "clock":
		var spent syscall.Rusage
		err = syscall.Getrusage(syscall.RUSAGE_SELF, &spent)
		r.CPU = time.Duration(spent.Utime.Nano() + spent.Stime.Nano())
	case "measure":
		r.Usage, err = measure()
	default:
		err = fmt.Errorf("unknown verb %q", o.Verb)
	}
	return err
}

func (p *puppet) connect(n int, next func() (net.Conn, error)) error {
	for range max(n, 1) {
		c, err := next()
		if err != nil {
			return err
		}
		p.conns = append(p.conns, c.(*netconn.Conn))
	}
	return nil
}

func (p *puppet) ask(conns []*netconn.Conn, n int) error {
	for _, c := range conns {
		if err := errors.Join(send(c, 1), send(c, n)); err != nil {
			return err
		}
		if err := <-p.answers; err != nil {
			return err
		}
	}
	return nil
}

// answer stays blocked in Read but for messages of one byte and then n. A server
// sends each back, and a client reports it.
func (p *puppet) answer(c net.Conn, n int) {
	for readByte(c) == nil {
		if err := receive(c, n); p.listener == nil {
			p.answers <- err
		} else if errors.Join(err, send(c, 1), send(c, n)) != nil {
			panic(fmt.Sprint("the server could not answer: ", err))
		}
	}
}

// leaveDescriptors lowers the limit so that just n more can be opened.
func leaveDescriptors(n int) error {
	var limit uint64
	for ; n > 0; limit++ {
		if syscall.Fstat(int(limit), new(syscall.Stat_t)) != nil {
			n--
		}
	}
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: limit})
}

func measure() (u usage, err error) {
	status, statusErr := os.ReadFile("/proc/self/status")
	maps, mapsErr := os.ReadFile("/proc/self/maps")
	fds, fdsErr := os.ReadDir("/proc/self/fd")
	err = errors.Join(statusErr, mapsErr, fdsErr)
	words := strings.Fields(string(status))
	number := func(name string) int {
		n, bad := strconv.Atoi(words[slices.Index(words, name)+1])
		err = errors.Join(err, bad)
		return n
	}
	u = usage{Private: number("RssAnon:") << 10, Shared: number("RssShmem:") << 10, Threads: number("Threads:"), Descriptors: len(fds)}
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, "/memfd:") {
			u.Segments = append(u.Segments, strings.Fields(line)[4])
		}
	}
	return u, err
}
