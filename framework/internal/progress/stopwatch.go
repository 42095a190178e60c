package progress

import (
	"sync"
	"time"
)

// Waited holds the times for which at least one goroutine has been in Wait, at least two, and so on.
type Waited [8]time.Duration

// A stopwatch counts the goroutines that are between begin and end.
type stopwatch struct {
	mu    sync.Mutex
	users int
	// While a level is reached, its time has the start of that period subtracted.
	times Waited
}

func (s *stopwatch) begin() {
	s.mu.Lock()
	if s.users < len(s.times) {
		s.times[s.users] -= Now()
	}
	s.users++
	s.mu.Unlock()
}

func (s *stopwatch) end() {
	s.mu.Lock()
	if s.users--; s.users < len(s.times) {
		s.times[s.users] += Now()
	}
	s.mu.Unlock()
}

// Waited leaves out the first microsecond or so of each wait, since reading the clock would slow
// down short ones.
func (p *Poller) Waited() Waited {
	s := &p.waiting
	s.mu.Lock()
	defer s.mu.Unlock()
	times := s.times
	for level := range min(s.users, len(times)) {
		times[level] += Now()
	}
	return times
}
