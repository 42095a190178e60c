package progress

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/params"
)

var spinLimit = params.Duration("spin", 300*time.Microsecond, 0, time.Second,
	"how long a waiting goroutine may poll before it sleeps; gomca polls for less when polling has not been paying off")

func init() { params.Declare(spinLimit) }

const (
	// clockStride is the number of empty polls between readings of the clock. Every
	// wait polls this often, whatever its budget.
	clockStride = 32
	// busyStride is the number of waits, or of polls that found work, between readings.
	busyStride = 32
	// firstYield is how long a wait spins before it lets other goroutines run. The
	// interval then doubles.
	firstYield = 5 * time.Microsecond
	// patientYield is the same for a patient wait. A yield may wake a thread, which takes microseconds.
	patientYield = 64 * time.Microsecond

	sleepCost  = 25 * time.Microsecond // about what a sleep and its wake-up take
	probeEvery = 256                   // sleeps between full spins, while spinning does not pay
	maxSavings = 4                     // full spins that a budget can hold

	maxTurns    = 16
	slowTurns   = 500 * time.Microsecond
	turnPenalty = 8  // the successes that one failure cancels
	turnPause   = 64 // waits that do not try, once failures outweigh successes
)

// Epoch is the time at which Now was 0.
var Epoch = time.Now()

// Now reads the monotonic clock alone, at half the cost of [time.Now].
func Now() time.Duration { return time.Since(Epoch) }

// A Budget decides how long waits spin before they sleep.
//
// Spinning pays when the other side is running and about to answer. It is a loss
// when the other side is asleep, slow, or waiting for our core. So a wait that ends
// while spinning earns the cost of the sleep that it avoided, and one that sleeps
// after all pays for the time that it spun. A wait spins only if the balance covers
// a full spin. Each sleep earns a little, so that now and then a full spin finds
// out whether things have changed.
//
// A wait that does not spin takes turns instead: a few times it gives its processor away and
// then polls. That is much cheaper than a sleep when the other side needs our core, or when more
// goroutines are polling than there are processors. It too is tried only while it pays.
//
// One wait at a time may spin beyond the first reading of the clock.
type Budget struct {
	limit    time.Duration
	balance  atomic.Int64
	turnDebt atomic.Int32 // while positive, the number of waits that sleep without taking turns
	spinning atomic.Bool
	waits    atomic.Uint32
	network  networkUser
}

// Open readies a budget. Close must follow.
func (b *Budget) Open(set *params.Set) {
	b.limit = spinLimit.Get(set)
	b.balance.Store(int64(b.limit))
	b.network.seen.Store(network.turns.Load()) // earlier turns say nothing of who polls now
	network.retain()
}

// Close releases what Open took.
func (b *Budget) Close() { network.release() }

// Begin starts a wait. Now and then it lets the rest of the process run, so that a
// goroutine whose waits are all short does not starve it.
func (b *Budget) Begin() Spin {
	if b.waits.Add(1)%busyStride == 0 {
		b.share()
	}
	return Spin{budget: b, firstYield: firstYield}
}

//go:noinline
func (b *Budget) share() { b.network.share(Now()) }

func (b *Budget) solvent() bool { return b.balance.Load() >= int64(b.limit) && b.limit > 0 }

func (b *Budget) earn() {
	if b.balance.Load() < maxSavings*int64(b.limit) {
		b.balance.Add(int64(sleepCost))
	}
}

// A Spin is one goroutine's wait. End must follow.
type Spin struct {
	budget      *Budget
	empty, busy int  // polls in a row that found nothing, and all that found work
	turns       int  // that it has given to others
	exclusive   bool // it has set budget.spinning

	firstYield, start, allowed, nextYield time.Duration
}

// Patient says that no goroutine of this process is likely to have work that the wait depends on,
// so it yields late.
func (s *Spin) Patient() { s.firstYield = patientYield }

// Generous says the opposite, so the wait yields at once.
func (s *Spin) Generous() { s.firstYield = 0 }

// An Action is what a waiter does after a poll that found nothing.
type Action uint8

// The actions.
const (
	Poll    Action = iota // poll again
	Survey                // the wait is getting long: look further afield, and poll again
	Sleep                 // arm, check once more, and sleep
	StandBy               // another goroutine is spinning, so sleep
)

// Empty is called after each poll that found nothing.
func (s *Spin) Empty() Action {
	if s.budget.network.crowded.Load() {
		s.empty |= clockStride - 1 // others are waiting for the processor
	}
	if s.empty++; s.empty%clockStride != 0 {
		return Poll
	}
	return s.consultClock()
}

// Hasty is Empty for a caller that will call that too if this reports false.
func (s *Spin) Hasty() bool {
	if (s.empty+1)%clockStride == 0 {
		return false
	}
	s.empty++
	return true
}

func (s *Spin) consultClock() Action {
	b := s.budget
	if !s.exclusive && !b.spinning.CompareAndSwap(false, true) {
		s.empty = 0
		return StandBy
	}
	s.exclusive = true
	now := Now()
	if s.empty == clockStride {
		s.start, s.allowed, s.nextYield = now, 0, s.firstYield
		if b.solvent() && !b.network.crowded.Load() {
			s.allowed = b.limit
		}
	}
	if s.allowed == 0 && s.takeTurn() {
		b.network.share(now)
		return Survey
	}
	spun := now - s.start
	if spun >= s.allowed {
		if s.allowed > 0 || !b.solvent() {
			b.balance.Add(int64(b.limit/probeEvery - s.allowed))
		}
		s.empty = 0
		return Sleep
	}
	if spun >= s.nextYield {
		s.nextYield = max(2*spun, time.Microsecond)
		runtime.Gosched()
	}
	b.network.share(now)
	return Survey
}

// takeTurn lets others run, and reports whether the wait should then poll again.
func (s *Spin) takeTurn() bool {
	b, crowded := s.budget, s.budget.network.crowded.Load()
	switch {
	case b.limit == 0:
		return false
	case s.turns == 0 && b.turnDebt.Load() > 0:
		b.turnDebt.Add(-1)
		return false
	case s.turns == maxTurns:
		s.turns = 0
		b.failTurns()
		return false
	}
	if s.turns++; crowded {
		runtime.Gosched()
	}
	if !crowded || s.turns > 1 {
		yieldProcessor()
	}
	return true
}

func (b *Budget) failTurns() {
	if b.turnDebt.Add(turnPenalty) > 0 {
		b.turnDebt.Store(turnPause)
	}
}

func (s *Spin) earn() {
	b := s.budget
	switch {
	case s.turns == 0:
		b.earn()
	case Now()-s.start > slowTurns && !b.network.crowded.Load():
		b.failTurns() // the processor went to a stranger, whom a wake-up would have displaced
	default:
		if !b.solvent() {
			b.balance.Add(int64(b.limit / probeEvery / 4))
		}
		if b.turnDebt.Load() > -4*turnPenalty {
			b.turnDebt.Add(-1)
		}
	}
	s.empty, s.turns = 0, 0
}

// Found is called after each poll that found work.
func (s *Spin) Found() {
	if s.empty > 0 {
		s.earn()
	}
	if s.busy++; s.busy%busyStride == 0 {
		s.budget.share()
	}
}

// End lets another goroutine spin. It is called before each sleep too.
func (s *Spin) End() {
	s.empty, s.turns = 0, 0
	if s.exclusive {
		s.exclusive = false
		s.budget.spinning.Store(false)
	}
}
