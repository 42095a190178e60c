package progress

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Go looks at its network poller only when a processor has no goroutine to run, or
// else every 10 ms. Yielding does not count, so goroutines that poll on every
// processor would hold up all of the process's sockets. To prevent that, one of them
// regularly asks the kernel whether the network poller has news. If so it sleeps on a
// descriptor that it has just made ready. The scheduler then runs out of goroutines, polls
// the network, and finds the sleeper there.

const (
	networkPeriod = 150 * time.Microsecond
	// networkPatience ends the sleep if other goroutines keep the scheduler busy.
	networkPatience = 100 * time.Microsecond
)

var network networkPoller

type networkPoller struct {
	turns atomic.Uint32 // each budget in use adds one in each period

	mu      sync.Mutex // held during the sleep, so that the other pollers sleep too
	users   int
	last    time.Duration
	file    *os.File // nil while there is no user, or no descriptor to be had
	raw     syscall.RawConn
	runtime int // the network poller's own descriptor, or -1 if that is not known
	rung    bool
	ring    func(fd uintptr) (done bool)
}

// A networkUser is the record of one budget's turns.
type networkUser struct {
	last    atomic.Int64
	seen    atomic.Uint32
	crowded atomic.Bool // between its last two turns, all budgets took more turns than there are processors
}

// share lets other goroutines and the network poller run, once in each period.
func (u *networkUser) share(now time.Duration) {
	if now-time.Duration(u.last.Load()) < networkPeriod {
		return
	}
	u.last.Store(int64(now))
	// With fewer pollers than processors, an idle processor watches the network.
	turn := network.turns.Add(1)
	spare := runtime.GOMAXPROCS(0) - int(turn-u.seen.Swap(turn))
	u.crowded.Store(spare < 0)
	if spare <= 0 && !network.poll(now) {
		runtime.Gosched()
	}
}

func (n *networkPoller) poll(now time.Duration) (slept bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if now-n.last < networkPeriod/2 {
		return false
	}
	n.last = now
	if n.file == nil && !n.open() || n.runtime >= 0 && !readable(n.runtime) {
		return false
	}
	n.rung = false
	_ = n.file.SetReadDeadline(time.Now().Add(networkPatience))
	_ = n.raw.Read(n.ring) // a time-out is as good
	_ = n.file.SetReadDeadline(time.Time{})
	return true
}

func (n *networkPoller) open() bool {
	if n.users == 0 {
		return false
	}
	if n.file, n.runtime = openCounter(); n.file == nil {
		return false
	}
	n.raw, _ = n.file.SyscallConn() // it fails only for a nil file
	n.ring = func(fd uintptr) (done bool) {
		if n.rung {
			return true
		}
		n.rung = true
		increment(fd)
		return false
	}
	return true
}

func (n *networkPoller) retain() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.users++; n.file == nil {
		n.open()
	}
}

func (n *networkPoller) release() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.users--; n.users == 0 && n.file != nil {
		_ = n.file.Close()
		n.file = nil
	}
}
