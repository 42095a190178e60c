package progress

import (
	"sync"
	"time"
)

// A stopwatch runs while at least one goroutine is between begin and end.
type stopwatch struct {
	mu           sync.Mutex
	users        int
	since, total time.Duration
}

func (s *stopwatch) begin() {
	s.mu.Lock()
	if s.users++; s.users == 1 {
		s.since = Now()
	}
	s.mu.Unlock()
}

func (s *stopwatch) end() {
	s.mu.Lock()
	if s.users--; s.users == 0 {
		s.total += Now() - s.since
	}
	s.mu.Unlock()
}

// Waited returns the time for which any goroutine has been in Wait. The first microsecond or so of
// each wait is left out, since reading the clock would slow down short ones.
func (p *Poller) Waited() time.Duration {
	s := &p.waiting
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users > 0 {
		return s.total + Now() - s.since
	}
	return s.total
}
