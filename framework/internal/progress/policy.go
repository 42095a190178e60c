// Package progress decides who polls, for how long, and how they sleep.
//
// # A wait
//
// Every wait in gomca goes through three stages, and starts again whenever a poll finds work:
//
//  1. It spins for 5 µs. It skips this while others want its processor: if other goroutines have
//     lately been waiting to run, or any of the last 32 yields went to another thread. So a crowded
//     job, which is one with more ranks than processors, spins only while its other ranks sleep.
//  2. It yields before each poll: to another goroutine if one is runnable, and otherwise to
//     another process. A rank goes on so until the parameter spin has passed. A service stops
//     after 50 µs, and so does a rank whose job has a smaller CPU quota than it has ranks.
//  3. It sleeps until it is woken.
//
// A yield that takes a millisecond has gone to a busy process, which a wake-up would have displaced.
// The process then skips the second stage for as long again. Each time that this recurs, the
// pause doubles, up to 32 times the yield. Ranks that share processors keep the stage during a pause, but
// nap in place of each yield. A nap is a sleep that a timer ends, which costs far less than being woken
// by a peer. It lasts 10 µs for each other rank on the processor, and the kernel's timer slack, so that
// the naps of many ranks leave time for those that have work.
//
// If 128 yields in a row go to other threads though the job is not crowded, the wait sleeps, since the
// kernel wakes it on an idle processor. A [Wait] is those rules, for any code that polls.
//
// # A rank
//
// A [Poller] applies them to a rank's many sources and goroutines, and is the one lock over the
// rank's state. The goroutine that began to wait last polls for all, and the others sleep. It
// polls the sources that are active. The others are armed: they have promised to call
// [Source.Wake], which makes them active again. So idle peers cost busy ones nothing.
//
// Whoever is the last to go to sleep arms every source. While the program is not waiting, a
// goroutine in the background polls in its place, after 1 to 8 ms or when a source wakes.
package progress

import (
	"runtime"
	"time"

	"github.com/gomca/gomca/params"
)

var pollLimit = params.Duration("spin", time.Millisecond, 0, time.Second,
	"how long a waiting rank may poll before it sleeps; a service polls for at most 50 microseconds")

func init() { params.Declare(pollLimit) }

// These are all of the package's tuning constants.
const (
	spinTime       = 5 * time.Microsecond   // the first stage of a wait
	serviceTime    = 50 * time.Microsecond  // the first two stages, on a host that must be shared
	slowYield      = time.Millisecond       // a yield this long went to a busy process
	maxPause       = 32                     // how many times that yield the second stage is skipped for, at most
	napPerRank     = 10 * time.Microsecond  // the length of a nap, for each other rank on the processor
	fairnessPeriod = 150 * time.Microsecond // how often a busy poller lets the process's sockets and timers run
	stride         = 32                     // polls or calls between readings of the clock
	firstTick      = time.Millisecond       // the period of the background poller
	lastTick       = 8 * time.Millisecond   // which doubles up to this while it is not needed
)

// Epoch is the time at which Now was 0.
var Epoch = time.Now()

// Now reads the monotonic clock alone, at half the cost of [time.Now].
func Now() time.Duration { return time.Since(Epoch) }

// Crowding says what a job's ranks on one host are short of.
type Crowding struct {
	Sharers int  // how many other ranks a rank shares its processor with, by their affinity masks
	Quota   bool // their cgroup's quota has fewer processors than there are ranks
}

// A Policy holds the lengths of the stages.
type Policy struct {
	spin, limit, nap time.Duration
	crowded          bool
}

// OpenRank returns a rank's policy. Close must follow.
func OpenRank(set *params.Set, crowding Crowding) Policy {
	process.retain()
	limit := pollLimit.Get(set)
	p := Policy{spin: min(limit, spinTime), limit: limit, nap: time.Duration(crowding.Sharers) * napPerRank, crowded: crowding != Crowding{}}
	if crowding.Quota { // a yield returns at once if a processor is idle, and only uses the quota up
		p.limit = min(p.limit, serviceTime)
	}
	return p
}

// OpenService returns the policy of a connection or a topic, in a process that may use so many
// processors' worth of time. With less than one it only spins. Close must follow.
func OpenService(set *params.Set, quota float64) Policy {
	p := OpenRank(set, Crowding{})
	p.limit = min(p.limit, serviceTime)
	if quota < 1 {
		p.limit = p.spin
	}
	return p
}

// Close releases what opening the policy took.
func (Policy) Close() { process.release() }

// A Stage is what a waiter does after a poll that found nothing.
type Stage uint8

// The stages.
const (
	Spin  Stage = iota // poll again
	Yield              // call [Wait.Yield], and poll again
	Sleep              // arm, check once more, and sleep
)

// A Wait is a run of polls that have found nothing. The zero value has had none.
type Wait struct {
	spins         int // how many polls are left before it looks at the clock again
	spun, crowded bool
	yields        int
	nap           time.Duration // the policy's
	began, now    time.Duration // its first and its latest reading of the clock, or 0
}

// Next counts an empty poll, and returns the stage that the wait is in.
func (w *Wait) Next(p Policy) Stage {
	w.spins--
	if w.spins > 0 {
		return Spin
	}
	return w.decide(p)
}

// decide lets a wait that may spin do so for a stride before it first reads the clock.
func (w *Wait) decide(p Policy) Stage {
	spinning := w.yields == 0 && p.spin > 0 && !process.contended.Load() && process.alone(p.crowded)
	if spinning && !w.spun {
		w.spins, w.spun = stride, true
		return Spin
	}
	w.now, w.crowded, w.nap = Now(), p.crowded, p.nap
	if w.began == 0 {
		w.began = w.now
	}
	switch elapsed := w.now - w.began; {
	case spinning && elapsed < p.spin:
		w.spins = stride
		return Spin
	case !p.crowded && process.streak.Load() >= 4*stride:
		process.streak.Store(1)
		return Sleep
	case elapsed >= p.limit || process.paused(w.now) && (p.nap == 0 || elapsed+p.nap > p.limit):
		return Sleep
	}
	w.yields++
	return Yield
}

// Yield lets another goroutine run if one is runnable, and otherwise another process. A crowded job
// yields so often that it asks for runnable goroutines only while the process has been finding some.
// It also needs other ranks to run, so from the second time on it yields to both. During a pause, a
// nap takes the place of the yield to another process.
func (w Wait) Yield() {
	first, contended := w.yields <= 1, process.contended.Load()
	goroutines := (contended || !w.crowded) && process.load().runnable > 0
	if first && goroutines != contended {
		process.contended.Store(goroutines)
	}
	if goroutines {
		runtime.Gosched()
		w.now = Now()
	}
	switch {
	case goroutines && (first || !w.crowded):
	case w.nap > 0 && process.paused(w.now):
		nap(w.nap)
	default:
		process.yieldProcessor(w.now, w.crowded)
	}
	process.letOthersRun(w.now)
}

// A Pacer counts the calls of a goroutine that is kept so busy that it never yields.
type Pacer uint32

// Step counts one. Now and then it lets the rest of the process run.
func (p *Pacer) Step() {
	if p.Due() {
		process.letOthersRun(Now())
	}
}

// Due counts one, and reports whether the turn of other work has come.
func (p *Pacer) Due() bool {
	*p++
	return *p%stride == 0
}
