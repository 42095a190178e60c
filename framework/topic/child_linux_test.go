package topic_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/childtest"
	"github.com/gomca/gomca/framework/topic"
)

const (
	// patience is how long anything that must happen may take.
	patience = 20 * time.Second
	// maxHolds is how many messages a subscriber may hold.
	maxHolds = 16
	mib      = 1 << 20
)

func TestMain(m *testing.M) {
	if childtest.IsChild() {
		_, _ = measure() // The first file that is opened starts the runtime's poller, which has descriptors.
		childtest.Obey((&puppet{progress: progress{Last: map[byte]uint64{}}}).step)
		return
	}
	goleak.VerifyTestMain(m)
}

var noise = func() []byte {
	b := make([]byte, 1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

// pattern returns the bytes that the message with this number repeats.
func pattern(seq uint64) []byte { return noise[seq%32749:][:4099] }

func fill(b []byte, seq uint64) []byte {
	for rest := b; len(rest) > 0; {
		rest = rest[copy(rest, pattern(seq)):]
	}
	return b
}

func intact(b []byte, seq uint64) error {
	for at, want := 0, pattern(seq); at < len(b); at += len(want) {
		if n := min(len(want), len(b)-at); !bytes.Equal(b[at:at+n], want[:n]) {
			return fmt.Errorf("message %d of %d bytes is wrong between offsets %d and %d", seq, len(b), at, at+n)
		}
	}
	return nil
}

var newAddress = childtest.SocketPath

// An order is one step for a child: this executable, started again.
type order struct {
	Verb, Address          string
	N, Size                int
	Memory, Depth, History int // options, unless 0
	Mode                   os.FileMode
}

func (o order) options() (opts []topic.Option) {
	if o.Memory != 0 {
		opts = append(opts, topic.WithMemory(o.Memory))
	}
	if o.Depth != 0 {
		opts = append(opts, topic.WithDepth(o.Depth))
	}
	if o.History != 0 {
		opts = append(opts, topic.WithHistory(o.History))
	}
	if o.Mode != 0 {
		opts = append(opts, topic.WithMode(o.Mode))
	}
	return opts
}

type report struct {
	Received []receipt
	Usage    usage
	Progress progress
}

// A receipt describes a message whose bytes were right.
type receipt struct {
	Seq, Lost uint64
	Restarted bool
}

// run returns the receipts of consecutive messages, of which none was lost.
func run(first, last uint64) (all []receipt) {
	for seq := first; seq <= last; seq++ {
		all = append(all, receipt{Seq: seq})
	}
	return all
}

type usage struct {
	Descriptors int
	Mappings    int // of memfds
	Mapped      int // their bytes
}

func measure() (u usage, err error) {
	mappings, mapsErr := os.ReadFile("/proc/self/maps")
	fds, fdsErr := os.ReadDir("/proc/self/fd")
	err = errors.Join(mapsErr, fdsErr)
	u.Descriptors = len(fds)
	for line := range strings.Lines(string(mappings)) {
		if strings.Contains(line, "/memfd:") {
			var start, end int
			_, bad := fmt.Sscanf(line, "%x-%x", &start, &end)
			err = errors.Join(err, bad)
			u.Mappings++
			u.Mapped += end - start
		}
	}
	return u, err
}

type child struct {
	*childtest.Child[order, report]
	t       *testing.T
	stopped bool
	atStart usage
}

func startChild(t *testing.T) *child {
	c := &child{Child: childtest.Start[order, report](t, 3*patience), t: t}
	c.atStart = c.usage()
	return c
}

// startWith starts a child and has it carry out one order.
func startWith(t *testing.T, o order) *child {
	t.Helper()
	c := startChild(t)
	c.Do(o)
	return c
}

func (c *child) pid() int { return c.Process.Pid }

// named is how an error names the child. The bare number could also be part of the random address.
func (c *child) named() string { return fmt.Sprintf("pid %d ", c.pid()) }

func (c *child) usage() usage { return c.Do(order{Verb: "measure"}).Usage }

func (c *child) receive(n int) []receipt {
	c.t.Helper()
	return c.Do(order{Verb: "receive", N: n}).Received
}

func (c *child) atEOF() {
	c.t.Helper()
	require.EqualError(c.t, c.Try(order{Verb: "receive", N: 1}), io.EOF.Error())
}

// leavesNothing closes the child's end, and checks that it has no more than it started with.
func (c *child) leavesNothing() {
	c.t.Helper()
	c.Do(order{Verb: "close"})
	await(c.t, func() error {
		if now := c.usage(); now != c.atStart {
			return fmt.Errorf("child %d started with %+v and is left with %+v", c.pid(), c.atStart, now)
		}
		return nil
	})
}

// stop returns once every thread of the child has stopped.
func (c *child) stop() {
	if !c.stopped {
		require.NoError(c.t, c.Process.Signal(syscall.SIGSTOP))
		var info unix.Siginfo
		require.NoError(c.t, unix.Waitid(unix.P_PID, c.pid(), &info, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil))
		c.stopped = true
	}
}

func (c *child) resume() {
	require.NoError(c.t, c.Process.Signal(syscall.SIGCONT))
	c.stopped = false
}

// await polls until check returns nil.
func await(t *testing.T, check func() error) {
	t.Helper()
	for end := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		require.True(t, time.Now().Before(end), "after %v: %v", patience, err)
	}
}

// A puppet is the state of a child, which is a publisher or a subscriber.
type puppet struct {
	publisher  *topic.Publisher
	sent       uint64
	subscriber *topic.Subscriber
	held       []topic.Message

	// These belong to the goroutine that "produce" or "consume" starts.
	running  sync.WaitGroup
	halt     context.CancelFunc
	mu       sync.Mutex // guards progress
	progress progress
}

func (p *puppet) step(o order, r *report) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	switch o.Verb {
	case "become":
		err = childtest.Become(o.N, o.N)
	case "listen":
		p.publisher, err = topic.Listen(o.Address, o.options()...)
	case "send":
		for i := 0; i < o.N && err == nil; i++ {
			p.sent++
			err = p.publisher.Send(ctx, fill(make([]byte, o.Size), p.sent))
		}
	case "loan":
		var l topic.Loan
		if l, err = p.publisher.Loan(ctx, o.Size); err == nil {
			fill(l.Bytes(), p.sent+1)
		}
	case "subscribe":
		p.subscriber, err = topic.Subscribe(ctx, o.Address, o.options()...)
	case "receive", "hold":
		err = p.receive(ctx, o, r)
	case "release":
		err = p.release()
	case "close":
		if p.publisher != nil {
			err = p.publisher.Close()
		} else {
			err = p.subscriber.Close()
		}
	case "produce":
		p.inBackground(func(ctx context.Context) error { return p.produce(ctx, byte(o.N)) })
	case "consume":
		p.inBackground(func(ctx context.Context) error { return p.consume(ctx, o) })
	case "halt":
		p.halt()
		p.running.Wait()
	case "progress":
		if p.publisher != nil {
			for _, s := range p.publisher.Subscribers() {
				r.Progress.Subscribers = append(r.Progress.Subscribers, s.PID)
			}
		}
		p.mu.Lock()
		r.Progress.Last, r.Progress.Ended = maps.Clone(p.progress.Last), p.progress.Ended
		p.mu.Unlock()
	case "measure":
		r.Usage, err = measure()
	default:
		err = fmt.Errorf("unknown verb %q", o.Verb)
	}
	return err
}

func (p *puppet) receive(ctx context.Context, o order, r *report) error {
	for range o.N {
		m, err := p.subscriber.Receive(ctx)
		if err != nil {
			return err
		}
		if err := intact(m.Bytes, m.Seq); err != nil {
			return err
		}
		r.Received = append(r.Received, receipt{m.Seq, m.Lost, m.Restarted})
		if o.Verb == "hold" {
			p.held = append(p.held, m)
		} else {
			m.Release()
		}
	}
	return nil
}

// release checks that what the child holds has not changed, and releases it.
func (p *puppet) release() (err error) {
	for _, m := range p.held {
		err = errors.Join(err, intact(m.Bytes, m.Seq))
		m.Release()
	}
	p.held = nil
	return err
}

// inBackground runs a loop until "halt". An error ends the child, which its parent notices.
func (p *puppet) inBackground(loop func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	p.halt = cancel
	p.running.Go(func() {
		if err := loop(ctx); err != nil && !errors.Is(err, context.Canceled) {
			fmt.Fprintf(os.Stderr, "child %d: %v\n", os.Getpid(), err)
			os.Exit(1)
		}
	})
}
