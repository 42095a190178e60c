// Package wait decides how long a goroutine that has nothing to do keeps
// looking before it sleeps.
//
// Spinning pays when the other side is running and about to answer, and is pure
// loss when it is asleep, slow, or waiting for our core. So spinning is paid for
// from an account: a wait that ends while spinning earns the cost of the sleep
// that it avoided, and one that ends in sleep anyway forfeits the time spun. With
// the account empty, a wait looks for a moment only. Each sleep adds a trickle,
// so that now and then a full spin finds out whether things have changed.
package wait

import (
	"time"

	"github.com/gomca/gomca/params"
)

var spinLimit = params.Duration("spin", 300*time.Microsecond, 0, time.Second,
	"longest that a waiting goroutine polls before it sleeps; it polls less where that does not pay")

func init() { params.Declare(spinLimit) }

const (
	earned  = 25 * time.Microsecond // about what a sleep and its wake-up cost
	trickle = 256                   // sleeps between full spins that do not pay
	savings = 4                     // full spins that the account can hold
)

// An Action is what a waiter does next.
type Action uint8

// The actions.
const (
	Poll  Action = iota // look again
	Yield               // let other goroutines run, then look again
	Sleep               // arm, look once more, and park
)

// A Spinner paces the waits of one poller at a time.
type Spinner struct {
	limit   time.Duration
	account time.Duration
	mask    int           // polls between looks at the clock, less one
	yield   time.Duration // time before the first Yield; it doubles, unless it is 0

	// The wait in progress.
	polls            int
	start, nextYield time.Duration
	allowed          time.Duration
}

// New returns a Spinner that looks at the clock every stride polls, a power of
// two, and first yields after the given time; with 0, at every look.
func New(set *params.Set, stride int, yield time.Duration) Spinner {
	limit := spinLimit.Get(set)
	return Spinner{limit: limit, account: limit, mask: stride - 1, yield: yield}
}

var epoch = time.Now()

// Now reads the monotonic clock alone, which is half the cost of [time.Now].
func Now() time.Duration { return time.Since(epoch) }

// Next is called after each poll that found nothing. However empty the account,
// the wait polls for at least patience.
func (s *Spinner) Next(patience time.Duration) Action {
	if s.polls++; s.polls&s.mask != 0 {
		return Poll
	}
	return s.consult(patience)
}

func (s *Spinner) consult(patience time.Duration) Action {
	now := Now()
	if s.polls == s.mask+1 {
		s.start, s.nextYield, s.allowed = now, s.yield, 0
		if s.account >= s.limit {
			s.allowed = s.limit
		}
	}
	spun := now - s.start
	switch {
	case spun >= max(s.allowed, patience):
		s.account += s.limit/trickle - s.allowed
		s.polls = 0
		return Sleep
	case spun >= s.nextYield:
		if s.yield > 0 {
			s.nextYield = 2 * spun
		}
		return Yield
	}
	return Poll
}

// Solvent reports whether spinning has been paying.
func (s *Spinner) Solvent() bool { return s.account >= s.limit && s.limit > 0 }

// Cede offers our core to other threads, one of which may be the very one that we
// are waiting for. Beside a thread that never sleeps that loses a whole time
// slice, so it is paid for from the account.
func (s *Spinner) Cede() {
	if !s.Solvent() {
		return
	}
	start := Now()
	yieldThread()
	if lost := Now() - start; lost > 2*s.limit {
		s.account -= min(lost, savings*s.limit)
	}
}

// Found is called after a poll that found something.
func (s *Spinner) Found() {
	if s.polls > 0 {
		s.Earn()
	}
}

// Earn credits a wait that ended without sleep.
func (s *Spinner) Earn() {
	s.polls = 0
	s.account = min(s.account+earned, savings*s.limit)
}

// Abandon ends a wait that was given up.
func (s *Spinner) Abandon() { s.polls = 0 }
