package progress

import "time"

// Waited holds the times for which at least one goroutine has been in Await, at least two, and so on.
type Waited [8]time.Duration

// A stopwatch counts the goroutines that are between begin and end.
type stopwatch struct {
	users int
	// While a level is reached, its time has the start of that period subtracted.
	times Waited
}

func (s *stopwatch) begin(now time.Duration) {
	if s.users < len(s.times) {
		s.times[s.users] -= now
	}
	s.users++
}

func (s *stopwatch) end(now time.Duration) {
	s.users--
	if s.users < len(s.times) {
		s.times[s.users] += now
	}
}

// Waited leaves out the waits that end in their first stage, since reading the clock would slow them down.
func (p *Poller) Waited() Waited {
	times := p.waiting.times
	for level := range min(p.waiting.users, len(times)) {
		times[level] += Now()
	}
	return times
}
