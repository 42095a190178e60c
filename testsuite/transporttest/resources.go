package transporttest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

var resources = []behaviour{
	requiredAlone("IdleConnectionsSleep", idleSleeps),
	requiredAlone("FlushDoesNotSpin", flushDoesNotSpin),
	requiredAlone("SendAndPollNeverSleep", callsNeverSleep),
	requiredAlone("ArmAndFramesLeakNothing", useLeaksNothing),
	requiredAlone("ExportsLeakNothing", exportsLeakNothing, transport.PutGet),
	requiredAlone("CloseLeavesNoGoroutineOrDescriptor", nothingLeft),
	requiredAlone("DescriptorsCloseOnExec", closeOnExec),
	requiredAlone("ClosedDescriptorsAreLeftAlone", closedDescriptors),
	requiredAlone("OneHostStaysOnLoopback", staysOnLoopback),
	requiredAlone("UpgraderDoesNotListen", upgraderDoesNotListen, transport.Upgrade),
}

// spent returns the process's time on processors, and how often its threads have gone to sleep.
func (f *fixture) spent() (cpu time.Duration, sleeps int64) {
	var usage unix.Rusage
	f.must(unix.Getrusage(unix.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), usage.Nvcsw
}

// idleSleeps waits as the framework does: for a frame that never comes, and for room.
func idleSleeps(f *fixture) {
	a, b := f.pair()
	f.transfer(a, b, a.mixed(64))
	full, _ := f.pair()
	ctx, stop := context.WithCancel(f.ctx)
	for _, e := range []*end{b, full} {
		e.ctx, e.strict, e.patience = ctx, true, time.Hour
	}
	stopped := func(err error) error {
		if errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
	f.together(
		func() error { return stopped(b.receive(one(0, 8))) },
		func() error { return stopped(full.send(run{Count: 1 << 20, Size: full.Limits().MaxFrame})) },
		func() error {
			defer stop()
			const window = 100 * time.Millisecond
			// Any transport is quiet while its process is kept from running. That can fill one window,
			// but what has come due meanwhile runs in the next, so two in a row must be quiet.
			for quiet, deadline := 0, time.Now().Add(f.Patience()/2); quiet < 2; {
				cpuBefore, sleepsBefore := f.spent()
				armsBefore := b.arms.Load() + full.arms.Load()
				time.Sleep(window)
				wakes := b.arms.Load() + full.arms.Load() - armsBefore
				cpu, sleeps := f.spent()
				cpu, sleeps = cpu-cpuBefore, sleeps-sleepsBefore
				if cpu < window/20 && sleeps < 30 && wakes == 0 {
					quiet++
					continue
				}
				quiet = 0
				if time.Now().After(deadline) {
					return fmt.Errorf("in %v with nothing to do, wake was called %d times, threads woke %d times, and the process used %v of processor time", window, wakes, sleeps, cpu)
				}
			}
			return nil
		})
}

// timeToSpin returns how long the machine, as busy as it is now, takes to give a spinning
// goroutine the given time on a processor.
func (f *fixture) timeToSpin(cpu time.Duration) time.Duration {
	start := time.Now()
	before, _ := f.spent()
	for now := before; now-before < cpu; {
		now, _ = f.spent()
	}
	return time.Since(start)
}

// flushDoesNotSpin allows Flush to look at intervals, since the kernel may have no event for it.
// It watches for longer on a busy machine, where even a Flush that spins gets little of a processor.
func flushDoesNotSpin(f *fixture) {
	const spinning = 100 * time.Millisecond // what a Flush that spins would use
	a, _ := f.pair()
	f.must(a.fill(&run{Size: a.Limits().MaxFrame}))
	window := max(spinning, f.timeToSpin(spinning))
	var cpu time.Duration
	for range 3 {
		ctx, cancel := context.WithTimeout(f.ctx, window)
		before, _ := f.spent()
		_ = a.Flush(ctx)
		after, _ := f.spent()
		cancel()
		cpu = after - before
		if cpu < spinning/5 {
			return
		}
	}
	f.Fatalf("Flush of a full connection used %v of processor time in %v", cpu, window.Round(time.Millisecond))
}

func callsNeverSleep(f *fixture) {
	const calls = 200
	a, _ := f.pair()
	frame := make([]byte, a.Limits().MaxFrame)
	send := func() error {
		if err := a.Send(transport.Header{}, frame); !errors.Is(err, transport.ErrFull) {
			return err
		}
		return nil
	}
	f.must(a.fill(&run{Size: len(frame)}))
	for name, call := range map[string]func() error{"Poll with no frame": a.idle, "Send with no room": send} {
		// The runtime's own threads sleep too, so one quiet round is enough.
		for round := 0; ; round++ {
			_, before := f.spent()
			for range calls {
				f.must(call())
			}
			_, after := f.spent()
			if after-before < calls/2 {
				break
			}
			if round == 4 {
				f.Fatalf("%s must not block, but %d calls slept %d times", name, calls, after-before)
			}
		}
	}
}

func useLeaksNothing(f *fixture) {
	a, b := f.pair()
	suite.NoLeak(f.T, "100 Arms with no event", 50, 64, func() {
		for range 100 {
			f.parkReceiver(b)
		}
	})
	suite.NoLeak(f.T, "200 frames", 50, 96, func() { f.transfer(a, b, run{Count: 200, Size: 100}) })
}

func exportsLeakNothing(f *fixture) {
	a, b := f.pair()
	owner, peer := as[transport.Direct](a.Conn), as[transport.Direct](b.Conn)
	buf, _, err := f.env.Memory.Alloc(1<<16, 0, pool.ReadWrite, 0)
	f.must(err)
	reached := func(err error) bool {
		if !errors.Is(err, transport.ErrIndirect) {
			f.must(err)
		}
		return err == nil
	}
	suite.NoLeak(f.T, "100 Exports, uses and Unexports", 50, 64, func() {
		for range 100 {
			region, err := owner.Export(buf, pool.ReadWrite)
			if !reached(err) {
				continue
			}
			reached(peer.Get(region, 0, make([]byte, 8)))
			if attacher := as[transport.Attacher](b.Conn); attacher != nil {
				if _, detach, err := attacher.Attach(region, true); reached(err) {
					detach()
				}
			}
			owner.Unexport(region)
		}
	})
	f.must(f.env.Memory.Free(buf))
}

func nothingLeft(f *fixture) {
	suite.NoLeak(f.T, "opening and closing transports and a connection", 12, 512, func() {
		suite.Within(f.T, func(t suite.T) {
			round := *f
			round.T = t
			from, to := round.transports()
			a, b := round.link(from, to)
			round.transfer(a, b, a.mixed(32))
			round.must(b.send(one(0, 8))) // left unread
			round.parkReceiver(b)
			ctx, cancel := context.WithTimeout(f.ctx, time.Millisecond)
			defer cancel()
			round.must(refused("Accept", context.DeadlineExceeded)(to.Accept(ctx)))
		})
	})
}

// openedBy returns the descriptors that step leaves open.
func openedBy(step func()) (fds []int) {
	const maxDescriptor = 512 // in a new process
	isOpen := func(fd int) bool {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		return err == nil
	}
	var before [maxDescriptor]bool
	for fd := range before {
		before[fd] = isOpen(fd)
	}
	step()
	for fd := range before {
		if !before[fd] && isOpen(fd) {
			fds = append(fds, fd)
		}
	}
	return fds
}

func (f *fixture) busyPair() {
	a, b := f.pair()
	f.transfer(a, b, a.mixed(64))
	f.parkReceiver(b)
}

func closeOnExec(f *fixture) {
	for _, fd := range openedBy(f.busyPair) {
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		require.False(f, err == nil && flags&unix.FD_CLOEXEC == 0,
			"descriptor %d lacks close-on-exec: a child process would keep it open, and so hide this process's death", fd)
	}
}

// closedDescriptors gives the numbers that Close has freed to a pipe of its own, and then makes
// every call that is still allowed.
func closedDescriptors(f *fixture) {
	r, w, err := os.Pipe()
	f.must(err)
	f.Cleanup(func() { _, _ = r.Close(), w.Close() })
	var reused []int
	suite.Within(f.T, func(t suite.T) {
		round := *f
		round.T = t
		from, to := round.transports()
		a, b := round.link(from, to)
		round.transfer(a, b, a.mixed(64))
		round.parkReceiver(b)
		f.must(errors.Join(a.Close(), b.Close(), from.Close(), to.Close()))
		for range 64 {
			fd, err := unix.FcntlInt(w.Fd(), unix.F_DUPFD_CLOEXEC, 0)
			f.must(err)
			reused = append(reused, fd)
		}
		_, _ = a.Send(transport.Header{}, nil), b.idle()
	}) // closes everything again
	for range 2 {
		runtime.GC() // a file that was forgotten closes its descriptor now
		time.Sleep(5 * time.Millisecond)
	}
	for _, fd := range reused {
		require.NoError(f, unix.Close(fd), "after Close, the transport closed descriptor %d again, when it was somebody else's", fd)
	}
	f.must(w.Close())
	n, _ := r.Read(make([]byte, 1))
	require.Zero(f, n, "after Close, the transport wrote to a descriptor that was somebody else's")
}

func staysOnLoopback(f *fixture) {
	for _, fd := range openedBy(f.busyPair) {
		var ip net.IP
		switch name, _ := syscall.Getsockname(fd); name := name.(type) {
		case *syscall.SockaddrInet4:
			ip = name.Addr[:]
		case *syscall.SockaddrInet6:
			ip = name.Addr[:]
		default:
			continue
		}
		require.True(f, ip.IsLoopback(), "without Env.MultiHost, a socket is bound to %v", ip)
	}
}

func upgraderDoesNotListen(f *fixture) {
	for _, fd := range openedBy(func() { f.openHost() }) {
		listening, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
		require.False(f, err == nil && listening != 0, "opened for Env.Guests, the transport listens on descriptor %d", fd)
	}
}
