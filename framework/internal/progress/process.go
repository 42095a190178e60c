package progress

import (
	"os"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// process is what all the waits of this process have in common.
var process = processState{samples: []metrics.Sample{
	{Name: "/sched/goroutines/runnable:goroutines"}, {Name: "/sched/goroutines/running:goroutines"}, {Name: "/sched/gomaxprocs:threads"},
}}

type processState struct {
	contended atomic.Bool // the latest wait to yield found goroutines waiting to run

	streak  atomic.Int64 // how many yields in a row have gone to other threads, or below 0, have not
	fastest atomic.Int64 // the shortest yield so far, or 0

	pausedUntil atomic.Int64 // when waits may yield again
	pause       atomic.Int64 // the length of that pause, in yields

	samplesMu sync.Mutex
	samples   []metrics.Sample

	othersRanAt atomic.Int64
	// NetworkMu guards what follows. It is held while letOthersRun sleeps, so that other pollers sleep too.
	networkMu sync.Mutex
	users     int      // open policies
	counter   *os.File // an eventfd; nil while there is no user, or no descriptor to be had
	raw       syscall.RawConn
	signalled bool // in the present sleep
	epoll     int  // the descriptor of Go's network poller, or -1 if that is not known
}

// A schedulerLoad counts goroutines, and the processors that Go has for them.
type schedulerLoad struct{ runnable, running, processors uint64 }

// load asks Go's scheduler. That is far cheaper than a [runtime.Gosched] that was not needed, which
// wakes an idle thread.
func (p *processState) load() schedulerLoad {
	p.samplesMu.Lock()
	defer p.samplesMu.Unlock()
	metrics.Read(p.samples)
	return schedulerLoad{p.samples[0].Value.Uint64(), p.samples[1].Value.Uint64(), p.samples[2].Value.Uint64()}
}

func (p *processState) paused(now time.Duration) bool { return int64(now) < p.pausedUntil.Load() }

// alone reports whether no other thread has lately wanted this one's processor. Before the first
// yield, that is so unless the job is crowded.
func (p *processState) alone(crowded bool) bool {
	streak := p.streak.Load()
	return streak == 0 && !crowded || streak <= -stride
}

// countYield judges by its length whether a yield went to another thread. Two context switches take
// over a microsecond. On some hosts a bare system call does too, and so a job that is not crowded
// also compares it with the shortest, which must have come straight back.
func (p *processState) countYield(took time.Duration, crowded bool) {
	fastest, streak := time.Duration(p.fastest.Load()), p.streak.Load()
	if fastest == 0 || took < fastest {
		fastest = took
		p.fastest.Store(int64(took))
	}
	if took > spinTime/4 && (crowded || took > 2*fastest) {
		p.streak.Store(max(streak, 0) + 1)
	} else if streak > -stride && (streak != 0 || crowded) {
		p.streak.Store(min(streak, 0) - 1)
	}
}

// yieldProcessor lets the kernel run another thread, and starts a pause if that kept the processor. A
// single slow yield may be a mere hiccup of the host, so a pause is long only if the last one
// has not helped.
func (p *processState) yieldProcessor(start time.Duration, crowded bool) {
	schedYield()
	end := Now()
	took := end - start
	p.countYield(took, crowded)
	if took < slowYield {
		return
	}
	factor := int64(1)
	if start-time.Duration(p.pausedUntil.Load()) < took {
		factor = min(2*max(1, p.pause.Load()), maxPause)
	}
	p.pause.Store(factor)
	p.pausedUntil.Store(int64(end) + factor*int64(took))
}

func (p *processState) othersDue(now time.Duration) bool {
	return now-time.Duration(p.othersRanAt.Load()) >= fairnessPeriod
}

// letOthersRun lets the process's other goroutines, timers and sockets run, once in each fairnessPeriod.
//
// Go looks at its network poller only when a processor has no goroutine to run, or else every
// 10 ms. Yielding does not count, so goroutines that poll on every processor would hold up all of
// the process's sockets. So if no processor is idle, letOthersRun asks the kernel whether the network
// poller has news. If it has, the caller sleeps on a descriptor that it has just made ready. The
// scheduler then runs out of goroutines, polls the network, and finds the sleeper there.
func (p *processState) letOthersRun(now time.Duration) {
	if !p.othersDue(now) {
		return
	}
	p.othersRanAt.Store(int64(now))
	load := p.load()
	if load.runnable > 0 {
		p.contended.Store(true)
	}
	if load.runnable+load.running < load.processors {
		return
	}
	p.networkMu.Lock()
	p.openLocked()
	news := p.counter != nil && (p.epoll < 0 || readable(p.epoll))
	if news {
		p.sleepInNetworkPollerLocked()
	}
	p.networkMu.Unlock()
	if !news {
		runtime.Gosched()
	}
}

func (p *processState) sleepInNetworkPollerLocked() {
	_ = p.counter.SetReadDeadline(time.Now().Add(fairnessPeriod)) // other goroutines may keep the scheduler busy
	p.signalled = false
	_ = p.raw.Read(signalAndWait)
	_ = p.counter.SetReadDeadline(time.Time{})
}

// signalAndWait makes the counter ready at its first call, and ends the read at its second. It is no closure, which
// would be allocated for every sleep.
func signalAndWait(fd uintptr) (done bool) {
	done, process.signalled = process.signalled, true
	if !done {
		increment(fd)
	}
	return done
}

func (p *processState) openLocked() {
	if p.counter != nil || p.users == 0 {
		return
	}
	p.counter, p.epoll = openCounter()
	if p.counter != nil {
		p.raw, _ = p.counter.SyscallConn() // it fails only for a nil file
	}
}

func (p *processState) retain() {
	p.networkMu.Lock()
	defer p.networkMu.Unlock()
	p.users++
	p.openLocked()
}

func (p *processState) release() {
	p.networkMu.Lock()
	defer p.networkMu.Unlock()
	p.users--
	if p.users == 0 && p.counter != nil {
		_ = p.counter.Close()
		p.counter = nil
	}
}
