package topic_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/topic"
)

// overhead is more than a process maps for a topic beside what WithMemory counts.
var overhead = 32<<10 + 4*os.Getpagesize()

func TestEOFCountsTheLastLosses(t *testing.T) {
	p := newSource(t, topic.WithMemory(mib))
	s, err := topic.Subscribe(within(t, patience), p.address, topic.WithDepth(10))
	require.NoError(t, err)
	defer s.Close()
	p.send(4, 100)
	next(t, s, 1).Release()
	l, err := p.Loan(within(t, patience), mib) // it takes the memory of the other three
	require.NoError(t, err)
	l.Discard()
	require.NoError(t, p.Close())
	for _, lost := range []uint64{3, 0} {
		m, err := s.Receive(within(t, patience))
		require.Same(t, io.EOF, err)
		require.Equal(t, lost, m.Lost)
		m.Release()
	}
}

// queuedDescriptors counts the descriptors that wait in the child's sockets.
func (c *child) queuedDescriptors() (total int) {
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", c.pid()))
	require.NoError(c.t, err)
	sockets := 0
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(c.t, err)
		if _, rest, found := strings.Cut(string(text), "scm_fds:"); found {
			var n int
			_, err := fmt.Sscan(rest, &n)
			require.NoError(c.t, err)
			total, sockets = total+n, sockets+1
		}
	}
	if sockets == 0 {
		require.Empty(c.t, os.Getenv("CI_REQUIRE_ALL"), "needs Linux 5.6")
		c.t.Skip("needs Linux 5.6")
	}
	return total
}

func TestStoppedSubscriberKeepsAtMostTheMemory(t *testing.T) {
	const memory, size = 4 * mib, 3 * mib
	p := newSource(t, topic.WithMemory(memory))
	s := p.subscriber(order{Depth: 1})
	p.send(1, size)
	s.receive(1)
	mapped := s.usage().Mapped
	s.stop()
	for i := range 5 {
		p.send(1, size+(i+1)*64<<10) // each is too long for the segment of the one before
	}
	require.LessOrEqual(t, mapped+s.queuedDescriptors()*size, memory+overhead)
	s.resume()
	require.Equal(t, []receipt{{Seq: 6, Lost: 4}}, s.receive(1))
}

func TestOnlyMemoryLimitsTheBacklog(t *testing.T) {
	const memory = mib
	for _, size := range []int{0, 64} {
		p := newSource(t, topic.WithMemory(memory))
		s := p.subscriber(order{})
		s.stop()
		p.send(memory/(size+64), size) // a record has 32 bytes, and the log may be half empty
		for p.try(within(t, patience/1000), size) == nil {
			require.LessOrEqual(t, int(p.sent)*(size+32), memory+overhead)
		}
		status, err := topic.Inspect(t.Context(), p.address)
		require.NoError(t, err)
		require.LessOrEqual(t, status.Mapped, memory)

		s.resume()
		s.Begin(order{Verb: "receive", N: int(p.sent) + 1})
		p.send(1, memory) // the log must give its part back
		require.Equal(t, run(1, p.sent), s.Result().Received)
	}
}

func TestIdleLogGoesBack(t *testing.T) {
	t.Parallel()
	address := newAddress(t)
	p := startWith(t, order{Verb: "listen", Address: address})
	s := startWith(t, order{Verb: "subscribe", Address: address})
	const backlog = 10_000
	p.Do(order{Verb: "send", N: backlog, Size: 64})
	require.Equal(t, run(1, backlog), s.receive(backlog))
	for _, c := range []*child{p, s} {
		await(t, func() error {
			if mapped := c.usage().Mapped; mapped > overhead {
				return fmt.Errorf("child %d still maps %d bytes", c.pid(), mapped)
			}
			return nil
		})
	}
	p.Do(order{Verb: "send", N: 1, Size: 64})
	require.Equal(t, run(backlog+1, backlog+1), s.receive(1))
}

// The log is replaced several times while its readers are stopped, and then its writer dies.
func TestBacklogOutlivesItsPublisher(t *testing.T) {
	const total, depth = 9000, 3000
	address := newAddress(t)
	p := startWith(t, order{Verb: "listen", Address: address})
	all := startWith(t, order{Verb: "subscribe", Address: address})
	newest := startWith(t, order{Verb: "subscribe", Address: address, Depth: depth})
	all.stop()
	newest.stop()
	p.Do(order{Verb: "send", N: total, Size: 8})
	p.Kill()
	all.resume()
	newest.resume()
	require.Equal(t, run(1, total), all.receive(total))
	want := run(total-depth+1, total)
	want[0].Lost = total - depth
	require.Equal(t, want, newest.receive(depth))
}
