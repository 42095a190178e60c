package topic_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/topic"
)

// A source is a publisher in the test's own process.
type source struct {
	*topic.Publisher
	t       *testing.T
	address string
	sent    uint64
}

func newSource(t *testing.T, opts ...topic.Option) *source {
	s := &source{t: t, address: newAddress(t)}
	var err error
	s.Publisher, err = topic.Listen(s.address, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

func (s *source) try(ctx context.Context, size int) error {
	err := s.Send(ctx, fill(make([]byte, size), s.sent+1))
	if err == nil {
		s.sent++
	}
	return err
}

func (s *source) send(n, size int) {
	s.t.Helper()
	ctx := within(s.t, patience)
	for range n {
		require.NoError(s.t, s.try(ctx, size), "message %d", s.sent+1)
	}
}

// blocked checks that a Send waits until its context ends, and returns the error. On a busy machine
// the context may end before the Send has begun, and then it tries again.
func (s *source) blocked(size int) (err error) {
	s.t.Helper()
	await(s.t, func() error {
		err = s.try(within(s.t, 30*time.Millisecond), size)
		require.ErrorIs(s.t, err, context.DeadlineExceeded)
		if errors.Is(err, topic.ErrFull) {
			return nil
		}
		return err
	})
	return err
}

func (s *source) subscriber(o order) *child {
	s.t.Helper()
	o.Verb, o.Address = "subscribe", s.address
	return startWith(s.t, o)
}

// newSink starts a publisher in a child, and subscribes to it in the test's own process.
func newSink(t *testing.T) (*child, *topic.Subscriber) {
	address := newAddress(t)
	c := startWith(t, order{Verb: "listen", Address: address, Memory: mib})
	s, err := topic.Subscribe(within(t, patience), address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return c, s
}

func next(t *testing.T, s *topic.Subscriber, seq uint64) topic.Message {
	t.Helper()
	m, err := s.Receive(within(t, patience))
	require.NoError(t, err)
	require.Equal(t, receipt{Seq: seq}, receipt{m.Seq, m.Lost, m.Restarted})
	require.NoError(t, intact(m.Bytes, seq))
	return m
}

func TestDifferentUsers(t *testing.T) {
	if os.Getuid() != 0 {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "needs root")
		t.Skip("needs root")
	}
	as := func(uid int) *child { return startWith(t, order{Verb: "become", N: uid}) }
	const publisherUID, subscriberUID = 61001, 61002

	open, private := newAddress(t), newAddress(t)
	for _, address := range []string{open, private} {
		require.NoError(t, os.Chown(filepath.Dir(address), publisherUID, publisherUID))
	}
	p, s := as(publisherUID), as(subscriberUID)
	as(publisherUID).Do(order{Verb: "listen", Address: private})
	require.ErrorContains(t, s.Try(order{Verb: "subscribe", Address: private}), "permission denied")

	p.Do(order{Verb: "listen", Address: open, Mode: 0o666})
	s.Do(order{Verb: "subscribe", Address: open})
	for _, size := range []int{0, 64, 4 * mib} {
		p.Do(order{Verb: "send", N: 2, Size: size})
	}
	require.Equal(t, run(1, 6), s.receive(6))
	p.leavesNothing()
	s.atEOF()
	s.leavesNothing()

	own := newSource(t, topic.WithMode(0o666))
	s.Do(order{Verb: "subscribe", Address: own.address})
	require.EqualValues(t, subscriberUID, own.Subscribers()[0].UID)
}

func TestFullMemoryWaitsAndNamesTheSubscriber(t *testing.T) {
	p := newSource(t, topic.WithMemory(mib))
	slow, quick := p.subscriber(order{}), p.subscriber(order{})
	p.send(1, mib)
	quick.receive(1)
	err := p.blocked(mib)
	require.ErrorContains(t, err, slow.named())
	require.NotContains(t, err.Error(), quick.named())

	slow.Begin(order{Verb: "receive", N: 2})
	p.send(1, mib)
	require.Equal(t, run(1, 2), slow.Result().Received)
}

func TestRefusalsNameTheirOption(t *testing.T) {
	p := newSource(t, topic.WithMemory(mib), topic.WithMaxSubscribers(1))
	require.ErrorContains(t, p.try(within(t, patience), mib+1), "WithMemory")
	first, second := p.subscriber(order{}), startChild(t)
	require.ErrorContains(t, second.Try(order{Verb: "subscribe", Address: p.address}), "WithMaxSubscribers")

	first.Kill()
	await(t, func() error {
		if left := p.Subscribers(); len(left) > 0 {
			return fmt.Errorf("the publisher still lists %v", left)
		}
		return nil
	})
	second.Do(order{Verb: "subscribe", Address: p.address})
}

func TestSixteenHolds(t *testing.T) {
	p, s := newSink(t)
	p.Do(order{Verb: "send", N: maxHolds + 2, Size: 100})
	var held []topic.Message
	for seq := range uint64(maxHolds) {
		held = append(held, next(t, s, seq+1))
	}
	_, err := s.Receive(within(t, patience))
	require.ErrorContains(t, err, "Release")

	// A second Release must not free the message that took the first one's place.
	held[3].Release()
	newest := next(t, s, maxHolds+1)
	held[3].Release()
	_, err = s.Receive(within(t, patience))
	require.ErrorContains(t, err, "Release")
	newest.Release()
	next(t, s, maxHolds+2).Release()
	for _, m := range held {
		m.Release()
	}
}

func TestHeldBytesAreNotReused(t *testing.T) {
	for name, leave := range map[string]func(*source, *child){
		"connected":    func(*source, *child) {},
		"disconnected": func(p *source, _ *child) { p.Subscribers()[0].Disconnect() },
		"closed":       func(_ *source, s *child) { s.Do(order{Verb: "close"}) },
	} {
		for ending, end := range map[string]func(*child){
			"Release": func(s *child) { s.Do(order{Verb: "release"}) },
			"death":   (*child).Kill,
		} {
			t.Run(name+" until "+ending, func(t *testing.T) {
				p := newSource(t, topic.WithMemory(mib))
				s := p.subscriber(order{})
				p.send(1, mib)
				s.Do(order{Verb: "hold", N: 1})
				leave(p, s)
				require.ErrorContains(t, p.blocked(mib), s.named())
				end(s)
				p.send(1, mib)
			})
		}
	}
}

func TestPublisherWithDepthNamesTheHolders(t *testing.T) {
	p := newSource(t, topic.WithMemory(mib), topic.WithDepth(4))
	holder, idle := p.subscriber(order{}), p.subscriber(order{})
	p.send(3, mib)
	require.Equal(t, []receipt{{Seq: 3, Lost: 2}}, holder.Do(order{Verb: "hold", N: 1}).Received)
	ctx := within(t, patience)
	err := p.try(ctx, mib)
	require.NoError(t, ctx.Err(), "the publisher waited")
	require.ErrorContains(t, err, holder.named())
	require.NotContains(t, err.Error(), idle.named())
	holder.Do(order{Verb: "release"})
	p.send(1, mib)
	require.Equal(t, []receipt{{Seq: 4, Lost: 3}}, idle.receive(1))
}

func TestStoppedSubscriberWithDepth(t *testing.T) {
	for _, depth := range []uint64{1, 5} {
		p := newSource(t, topic.WithMemory(mib))
		stopped, other := p.subscriber(order{Depth: int(depth)}), p.subscriber(order{})
		stopped.stop()
		const total = 2000
		other.Begin(order{Verb: "receive", N: total})
		p.send(total, 5000)
		require.Equal(t, run(1, total), other.Result().Received)
		for _, info := range p.Subscribers() {
			if info.PID == stopped.pid() {
				require.EqualValues(t, depth, info.Lag)
				require.EqualValues(t, total-depth, info.Lost)
			}
		}
		stopped.resume()
		want := run(total-depth+1, total)
		want[0].Lost = total - depth
		require.Equal(t, want, stopped.receive(int(depth)))
	}
}

func TestMixedSizesStrandNoMemory(t *testing.T) {
	const memory = 8 * mib
	p := newSource(t, topic.WithMemory(memory), topic.WithHistory(50))
	s := p.subscriber(order{})
	s.Begin(order{Verb: "receive", N: 3 * 202})
	for range 3 {
		for seq := range uint64(200) {
			p.send(1, sizeOf(0, seq)-1)
		}
		p.send(1, 3*mib+1)
		p.send(1, memory)
	}
	require.Equal(t, run(1, p.sent), s.Result().Received)
}

func TestIdleMemoryGoesBack(t *testing.T) {
	t.Parallel()
	address := newAddress(t)
	p := startWith(t, order{Verb: "listen", Address: address})
	s := startWith(t, order{Verb: "subscribe", Address: address})
	p.Do(order{Verb: "send", N: 1, Size: 64})
	s.receive(1)
	before := map[*child]usage{p: p.usage(), s: s.usage()}
	p.Do(order{Verb: "send", N: 4, Size: 8 * mib})
	s.Do(order{Verb: "hold", N: 4})
	require.GreaterOrEqual(t, s.usage().Mapped, 32*mib)
	s.Do(order{Verb: "release"})
	for c, was := range before {
		await(t, func() error {
			if now := c.usage(); now.Mapped > was.Mapped || now.Descriptors > was.Descriptors {
				return fmt.Errorf("child %d had %+v before the burst, and has %+v", c.pid(), was, now)
			}
			return nil
		})
	}
	p.Do(order{Verb: "send", N: 1, Size: 8 * mib})
	require.Equal(t, run(6, 6), s.receive(1))
}

func TestHistoryFromAnIdlePublisher(t *testing.T) {
	p := newSource(t, topic.WithHistory(5))
	p.send(20, 100)
	var all []*child
	for history, first := range map[int]uint64{0: 21, 2: 19, 9: 16} {
		s := p.subscriber(order{History: history})
		require.Equal(t, run(first, 20), s.receive(int(21-first)))
		all = append(all, s)
	}
	p.send(2, 100)
	for _, s := range all {
		require.Equal(t, run(21, 22), s.receive(2))
	}
}

func TestRestart(t *testing.T) {
	address := newAddress(t)
	s := startChild(t)
	s.Begin(order{Verb: "subscribe", Address: address, History: 3})
	p := startWith(t, order{Verb: "listen", Address: address, History: 5})
	s.Result()
	p.Do(order{Verb: "send", N: 1, Size: mib})
	s.Do(order{Verb: "hold", N: 1})

	// What follows is in memory that the subscriber has not seen before the publisher dies.
	s.stop()
	p.Do(order{Verb: "send", N: 3, Size: 4 * mib})
	p.Do(order{Verb: "loan", Size: 100})
	p.Kill()
	p = startWith(t, order{Verb: "listen", Address: address, History: 5})
	p.Do(order{Verb: "send", N: 10, Size: 100})
	s.resume()
	require.Equal(t, run(2, 4), s.receive(3))
	require.Equal(t, []receipt{{Seq: 8, Lost: 7, Restarted: true}, {Seq: 9}, {Seq: 10}}, s.receive(3))
	s.Do(order{Verb: "release"})
	s.leavesNothing()
}

func TestABusySubscriberFindsTheNextPublisher(t *testing.T) {
	address := newAddress(t)
	p := startWith(t, order{Verb: "listen", Address: address})
	s := startWith(t, order{Verb: "subscribe", Address: address})
	p.Do(order{Verb: "send", N: 2, Size: 100})
	p.Kill()

	second, err := topic.Listen(address)
	require.NoError(t, err)
	await(t, func() error {
		if len(second.Subscribers()) == 0 {
			return errors.New("the subscriber has not come back")
		}
		return nil
	})
	require.NoError(t, second.Send(t.Context(), fill(make([]byte, 100), 1)))
	require.NoError(t, second.Close())
	require.Equal(t, []receipt{{Seq: 1}, {Seq: 2}, {Seq: 1, Restarted: true}}, s.receive(3))
	s.atEOF()
	s.leavesNothing()
}

func TestCloseDrainsAndThenEOF(t *testing.T) {
	p, s := newSink(t)
	p.Do(order{Verb: "send", N: 2, Size: 1000})
	p.Do(order{Verb: "loan", Size: 1000})
	p.Do(order{Verb: "close"})
	p.Kill()
	next(t, s, 1).Release()
	m := next(t, s, 2)
	for range 2 {
		_, err := s.Receive(within(t, patience))
		require.Same(t, io.EOF, err)
	}
	require.NoError(t, s.Close())
	require.NoError(t, intact(m.Bytes, 2))
	m.Release()
}

func TestCancellingLosesNothing(t *testing.T) {
	_, err := topic.Subscribe(within(t, 10*time.Millisecond), newAddress(t))
	require.ErrorIs(t, err, context.DeadlineExceeded)

	p, s := newSink(t)
	_, err = s.Receive(within(t, 10*time.Millisecond))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	const total = 2000
	p.Begin(order{Verb: "send", N: total, Size: 20_000})
	all := within(t, patience)
	for seq, turn := uint64(1), 0; seq <= total; turn++ {
		ctx, cancel := context.WithTimeout(all, time.Duration(turn%40)*time.Microsecond)
		m, err := s.Receive(ctx)
		cancel()
		if err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.NoError(t, all.Err())
			continue
		}
		require.Equal(t, receipt{Seq: seq}, receipt{m.Seq, m.Lost, m.Restarted})
		m.Release()
		seq++
	}
	p.Result()
}

func TestSecondPublishDoesNoHarm(t *testing.T) {
	p := newSource(t)
	s := p.subscriber(order{})
	borrow := func(seq uint64) topic.Loan {
		l, err := p.Loan(within(t, patience), 100)
		require.NoError(t, err)
		require.Len(t, l.Bytes(), 100)
		require.Zero(t, uintptr(unsafe.Pointer(&l.Bytes()[0]))%64)
		fill(l.Bytes(), seq)
		return l
	}
	first := borrow(1)
	require.NoError(t, first.Publish(100))
	discarded := borrow(99)
	discarded.Discard()
	second := borrow(2)
	for _, spent := range []topic.Loan{first, discarded} {
		require.Error(t, spent.Publish(100))
		spent.Discard()
	}
	require.NoError(t, second.Publish(50))
	require.NoError(t, p.Close())
	require.Equal(t, run(1, 2), s.receive(2))
	s.atEOF()
}

func TestMessagesAreReadOnly(t *testing.T) {
	p, s := newSink(t)
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	for i, size := range []int{1, mib / 2} {
		p.Do(order{Verb: "send", N: 1, Size: size})
		m := next(t, s, uint64(i+1))
		require.Panics(t, func() { m.Bytes[0]++ })
		page := uintptr(unsafe.Pointer(&m.Bytes[0])) &^ uintptr(os.Getpagesize()-1)
		_, _, errno := unix.Syscall(unix.SYS_MPROTECT, page, 1, unix.PROT_READ|unix.PROT_WRITE)
		require.Equal(t, unix.EACCES, errno)
		m.Release()
	}
}

func TestSteadyTrafficAllocatesNothing(t *testing.T) {
	p := newSource(t, topic.WithMemory(mib), topic.WithHistory(2))
	ctx := within(t, patience)
	s, err := topic.Subscribe(ctx, p.address)
	require.NoError(t, err)
	defer s.Close()
	buf := make([]byte, 64)
	round := func() {
		for range 1000 {
			l, err := p.Loan(ctx, 10_000)
			if err != nil || l.Publish(10_000) != nil || p.Send(ctx, buf) != nil {
				t.Fatal("could not publish", err)
			}
			for range 2 {
				m, err := s.Receive(ctx)
				if err != nil {
					t.Fatal(err)
				}
				m.Release()
			}
		}
	}
	require.Zero(t, testing.AllocsPerRun(10, round))
}
