package netconn_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/gomca/gomca/framework/internal/childtest"
	"github.com/gomca/gomca/framework/netconn"
)

func TestMain(m *testing.M) {
	if childtest.IsChild() {
		childtest.Obey((&puppet{answers: make(chan error)}).obey)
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
	*childtest.Child[order, report]
}

func startChild(t *testing.T) *child { return &child{childtest.Start[order, report](t, 3*patience)} }

func (c *child) usage() usage { return c.Do(order{Verb: "measure"}).Usage }

// A puppet is the state of a child.
type puppet struct {
	listener net.Listener
	conns    []*netconn.Conn
	answers  chan error
}

// obey carries out an order, and describes the newest connection.
func (p *puppet) obey(o order, r *report) error {
	err := p.step(o, r)
	if len(p.conns) > 0 {
		name, fallback := p.newest().Transport()
		r.Transport, r.Fallback, r.Peer = name, fmt.Sprint(fallback), p.newest().Peer()
	}
	return err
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
		err = childtest.Become(o.N, o.N+1)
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
