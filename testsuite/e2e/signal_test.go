//go:build linux

package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/netconn"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/commtest"
)

// forEachThread calls f with the id of each thread of this process.
func forEachThread(f func(tid int)) {
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		tid, _ := strconv.Atoi(thread.Name())
		f(tid)
	}
}

// interruptCalls takes SA_RESTART off Go's handler of a signal, as a C library might.
func interruptCalls(sig unix.Signal) error {
	const restart, maskSize = 0x10000000, 8
	var action struct{ handler, flags, restorer, mask uint64 }
	if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), 0, uintptr(unsafe.Pointer(&action)), maskSize, 0, 0); errno != 0 {
		return errno
	}
	action.flags &^= restart
	if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&action)), 0, maskSize, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// underSignals showers every thread of a rank with signals, from before its Init
// until after its Close.
func underSignals(t *testing.T) commtest.Option {
	return commtest.BeforeInit(func(int) error {
		signals := []unix.Signal{unix.SIGURG, unix.SIGPROF, unix.SIGUSR1}
		for _, sig := range signals {
			if err := interruptCalls(sig); err != nil {
				return err
			}
		}
		var shower sync.WaitGroup
		t.Cleanup(shower.Wait)
		shower.Go(func() {
			for i := 0; t.Context().Err() == nil; i++ {
				forEachThread(func(tid int) { _ = unix.Tgkill(os.Getpid(), tid, signals[i%len(signals)]) })
				_ = unix.Nanosleep(&unix.Timespec{Nsec: 50_000}, nil)
			}
		})
		// The control: a read that would otherwise be restarted for good.
		var pipe [2]int
		if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
			return err
		}
		_, err := unix.Read(pipe[0], make([]byte, 1))
		require.ErrorIs(t, err, unix.EINTR)
		return errors.Join(unix.Close(pipe[0]), unix.Close(pipe[1]))
	})
}

// keepsDeadline asserts that a call that cannot succeed ends, and not before its time.
func (r rank) keepsDeadline(want error, call func(context.Context) error) {
	r.t.Helper()
	deadline := time.Now().Add(10 * time.Millisecond)
	ctx, cancel := context.WithDeadline(r.ctx, deadline)
	defer cancel()
	require.ErrorIs(r.t, call(ctx), want)
	require.False(r.t, time.Now().Before(deadline), "the deadline fired early")
}

func TestSignalsDisturbNoCall(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, append(p.with(knownLimits...), underSignals(t)), func(r rank) {
			peer := 1 - r.Rank()
			memory := map[bool][]byte{false: r.buffer(mib, false), true: r.buffer(mib, true)}
			for seed, s := range allStyles()[:scaled(16, 4)] {
				for _, size := range []int{8, 5 * kib, 100 * kib, mib} {
					r.checkTransfer(p, s, memory[r.allocates(s)][:size], seed)
				}
			}
			for _, buf := range memory {
				r.expose(buf, pool.ReadWrite, peer)
				key := r.keyFrom(peer)
				r.ok(r.Put(r.ctx, key, 0, pattern(mib, 5)))
				r.ok(verify(r.fetch(key, mib), 5))
				r.barrier()
			}
			for _, call := range []func(context.Context) error{
				func(ctx context.Context) error { _, err := r.Recv(ctx, comm.AnySource, 1, nil); return err },
				func(ctx context.Context) error { _, err := r.Probe(ctx, peer, 1); return err },
				func(ctx context.Context) error { return r.Send(ctx, peer, 2, memory[false]) },
			} {
				r.keepsDeadline(context.DeadlineExceeded, call)
			}
			r.barrier()
		})
	})
}

// netconnPair connects ranks 0 and 1 over a path's transport.
func (r rank) netconnPair(p path) net.Conn {
	r.t.Helper()
	set, err := params.Load(params.Isolated(), params.With("transport", p.transport))
	r.ok(err)
	opts := []netconn.Option{netconn.WithParams(set)}
	if p != pathTCP {
		opts = append(opts, netconn.RequireSharedMemory())
	}
	var conn net.Conn
	if r.Rank() == 0 {
		address := "@gomca-test-" + rand.Text()
		listener, err := netconn.Listen(address, opts...)
		r.ok(err)
		r.ok(r.Send(r.ctx, 1, 0, []byte(address)))
		conn, err = listener.Accept()
		r.ok(errors.Join(err, listener.Close()))
	} else {
		conn, err = netconn.Dial(r.ctx, string(r.keyFrom(0)), opts...)
		r.ok(err)
	}
	return conn
}

func TestSignalsDisturbNoConnection(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, append(p.with(), underSignals(t)), func(r rank) {
			for seed := range scaled(4, 1) {
				conn, buf := r.netconnPair(p), make([]byte, 2*mib)
				name, _ := conn.(*netconn.Conn).Transport()
				require.Equal(t, map[bool]string{false: p.transport, true: "socket"}[p == pathTCP], name)
				r.together(2, func(i int) (err error) {
					if i == 0 {
						_, err = conn.Write(pattern(len(buf), seed))
						return err
					}
					_, err = io.ReadFull(conn, buf)
					return errors.Join(err, verify(buf, seed))
				})
				for _, call := range []func([]byte) (int, error){conn.Read, conn.Write} {
					r.keepsDeadline(os.ErrDeadlineExceeded, func(ctx context.Context) (err error) {
						deadline, _ := ctx.Deadline()
						for err = conn.SetDeadline(deadline); err == nil; {
							_, err = call(buf)
						}
						return err
					})
					r.barrier()
				}
				r.ok(conn.Close())
			}
		})
	}, pathSM, pathAuto, pathTCP)
}
