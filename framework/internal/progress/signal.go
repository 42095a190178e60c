package progress

// A Signal wakes one goroutine, which receives from it. It remembers one wake-up,
// so one that comes early is not lost.
type Signal chan struct{}

// NewSignal returns a signal that has not been notified.
func NewSignal() Signal { return make(Signal, 1) }

// Notify never blocks.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Clear forgets a wake-up that nobody has received.
func (s Signal) Clear() {
	select {
	case <-s:
	default:
	}
}

// Await returns true when s is notified, or false if done is closed first.
func (s Signal) Await(done <-chan struct{}) (notified bool) {
	select {
	case <-s:
		return true
	case <-done:
		return false
	}
}
