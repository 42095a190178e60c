package transporttest

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

// Benchmark measures the registered component with the given name, with both
// ends in this process. For each of several frame lengths, Frame is the cost of
// sending and receiving on one goroutine, and RoundTrip that of an echo by another.
func Benchmark(b *testing.B, name string, opts ...params.Option) {
	b.Helper()
	j, err := newJob(newSubject(name, opts), rand.Text())
	require.NoError(b, err)
	t, err := j.component.New(j.env)
	require.NoError(b, err)
	defer t.Close()
	peer := t
	if j.can(transport.Processes) {
		peer, err = j.component.New(j.env)
		require.NoError(b, err)
		defer peer.Close()
	}
	for _, size := range []int{8, transport.MinFrame, 4 << 10, 16 << 10} {
		for _, kind := range []string{"Frame", "RoundTrip"} {
			b.Run(fmt.Sprintf("%s/%d", kind, size), func(b *testing.B) {
				near, far, err := j.connect(t, peer)
				require.NoError(b, err)
				defer far.Close()
				defer near.Close()
				if limit := near.Limits().MaxFrame; size > limit {
					b.Skipf("frames hold at most %d bytes", limit)
				}
				measure(b, near.Conn, far.Conn, size, kind == "RoundTrip")
			})
		}
	}
}

func measure(b *testing.B, near, far transport.Conn, size int, echoed bool) {
	from, buf := far, make([]byte, size)
	if echoed {
		from = near
		done := make(chan struct{})
		go func() {
			defer close(done)
			w, buf := newWaiter(), make([]byte, size)
			for {
				if err := w.receive(far, buf); err != nil {
					return
				}
				if err := w.send(far, buf); err != nil {
					return
				}
			}
		}()
		defer func() {
			_ = near.Close()
			<-done
		}()
	}
	w := newWaiter()
	b.SetBytes(int64(size))
	b.ReportAllocs()
	for b.Loop() {
		if err := w.send(near, buf); err != nil {
			b.Fatal(err)
		}
		if err := w.receive(from, buf); err != nil {
			b.Fatal(err)
		}
	}
}

// A waiter polls for a moment and then sleeps, as the framework does. Polling for
// ever would starve a transport that has goroutines or processes of its own.
type waiter struct {
	woken alarm
	wake  func() // woken.wake, made once so that Arm allocates nothing
}

const benchmarkPolls = 512

func newWaiter() *waiter {
	woken := newAlarm()
	return &waiter{woken, woken.wake}
}

func (w *waiter) pause(c transport.Conn, e transport.Events, tries int) {
	if tries < benchmarkPolls {
		return
	}
	ready := c.Arm(e, w.wake)
	if !ready {
		<-w.woken
	}
}

func (w *waiter) send(c transport.Conn, buf []byte) error {
	for tries := 0; ; tries++ {
		if err := c.Send(transport.Header{}, buf); err != transport.ErrFull { //nolint:errorlint // the contract says unwrapped
			return err
		}
		w.pause(c, transport.Writable, tries)
	}
}

func (w *waiter) receive(c transport.Conn, buf []byte) error {
	for tries := 0; ; tries++ {
		_, p, ok, err := c.Poll()
		if ok {
			copy(buf, p)
			c.Release()
		}
		if ok || err != nil {
			return err
		}
		w.pause(c, transport.Readable, tries)
	}
}
