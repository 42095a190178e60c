package engine

import (
	"context"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/shm"
)

// A sleeper is the far end of a lane, which arms just too late to be seen.
type sleeper struct {
	*script
	wish atomic.Uint64
	sock net.Conn
}

func newSleeper(t *testing.T) *sleeper {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	require.NoError(t, err)
	var socks [2]net.Conn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "bell")
		socks[i], err = net.FileConn(file)
		require.NoError(t, err)
		require.NoError(t, file.Close())
		t.Cleanup(func() { _ = socks[i].Close() })
	}
	z := &sleeper{sock: socks[1]}
	bell, err := shm.NewDoorbell(socks[0].(*net.UnixConn), new(atomic.Uint64), &z.wish)
	require.NoError(t, err)
	z.script = newScript(t, framesOnly)
	z.mu.Lock()
	defer z.mu.Unlock()
	z.peers[1].lane = &shm.Lane{Out: shm.NewProducer(make([]byte, shm.RingSize(1<<20))), Bell: bell}
	return z
}

// missSend returns a send that went without a fence, after which the sleeper armed.
func (z *sleeper) missSend() Request {
	for range 10_000 { // the stand-in may end a burst at any time
		r := z.Isend(context.Background(), 1, 0, nil)
		z.mu.Lock()
		missed := z.burst.unfenced
		if missed {
			z.wish.Store(uint64(shm.Readable))
		} else {
			z.peers[1].credit = testWindow
			z.poller.startTimer()
		}
		z.mu.Unlock()
		if missed {
			return r
		}
	}
	z.t.Fatal("no send joined a burst")
	return Request{}
}

func TestPeerThatABurstMissedIsRung(t *testing.T) {
	for name, next := range map[string]func(*sleeper, Request) error{
		"by Wait":    func(_ *sleeper, r Request) error { _, err := r.Wait(); return err },
		"by WaitAll": func(_ *sleeper, r Request) error { return WaitAll([]Request{r}) },
		"by a send to another": func(z *sleeper, _ Request) error {
			z.Isend(context.Background(), 0, 0, nil)
			return nil
		},
		"by the stand-in": nil,
	} {
		t.Run(name, func(t *testing.T) {
			z := newSleeper(t)
			if r := z.missSend(); next != nil {
				require.NoError(t, next(z, r))
				require.Zero(t, z.wish.Load(), "the wish is still there")
			}
			require.NoError(t, z.sock.SetReadDeadline(time.Now().Add(20*time.Second)))
			_, err := z.sock.Read(make([]byte, 1))
			require.NoError(t, err)
		})
	}
}
