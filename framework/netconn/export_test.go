package netconn

// PauseClose has a listener's Close call pause before it has ended anything.
func PauseClose(l *Listener, pause func()) {
	cancel := l.cancel
	l.cancel = func() {
		pause()
		cancel()
	}
}
