package transporttest

import (
	"crypto/rand"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
)

// Benchmark measures the registered component with the given name, with both
// ends in this process. For each of several frame lengths, Frame is the cost of
// sending and receiving on one goroutine, and RoundTrip that of an echo by another.
func Benchmark(b *testing.B, name string, opts ...Option) {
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
				near, far, err := j.connect(b.Context(), t, peer)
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
			for buf := make([]byte, size); spinReceive(far, buf) == nil && spinSend(far, buf) == nil; {
			}
		}()
		defer func() {
			_ = near.Close()
			<-done
		}()
	}
	b.SetBytes(int64(size))
	b.ReportAllocs()
	for b.Loop() {
		if err := spinSend(near, buf); err != nil {
			b.Fatal(err)
		}
		if err := spinReceive(from, buf); err != nil {
			b.Fatal(err)
		}
	}
}

func spinSend(c transport.Conn, buf []byte) error {
	for {
		if err := c.Send(transport.Header{}, buf); err != transport.ErrFull { //nolint:errorlint // the contract says unwrapped
			return err
		}
		runtime.Gosched()
	}
}

func spinReceive(c transport.Conn, buf []byte) error {
	for spins := 1; ; spins++ {
		_, p, ok, err := c.Poll()
		if ok {
			copy(buf, p)
			c.Release()
		}
		if ok || err != nil {
			return err
		}
		if spins%256 == 0 {
			runtime.Gosched()
		}
	}
}
