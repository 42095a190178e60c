package launch

import (
	"cmp"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A receipt says which launcher got a signal, and when.
type receipt struct {
	signal syscall.Signal
	host   int
	at     time.Time
}

func asksToStop(sig syscall.Signal) bool {
	return sig == syscall.SIGINT || sig == syscall.SIGTERM || sig == syscall.SIGQUIT
}

// forward handles a signal that this launcher has got. Job control concerns this host alone. A
// request to stop kills only if it is the second to the same launcher, since a scheduler sends one
// to each.
func (j *job) forward(sig syscall.Signal) {
	switch sig {
	case syscall.SIGTSTP:
		j.terminal.reclaim()
		j.signal(sig)
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) // Go cannot restore SIGTSTP's own effect
		return
	case syscall.SIGCONT:
		j.signal(sig)
		return
	}
	now := time.Now()
	j.cluster.send(note{At: now, Signal: unix.SignalName(sig)})
	j.deliver(receipt{sig, j.host, now})
	if !asksToStop(sig) {
		return
	}
	j.interrupted = j.interrupted || sig == syscall.SIGINT
	j.ownRequest = cmp.Or(j.ownRequest, now)
	if j.killed || now.Sub(j.ownRequest) > echoTime {
		j.cluster.send(note{Kill: true})
		j.killAll()
	}
}

// deliver passes a signal that any launcher has got to our ranks. One that several launchers get
// at about the same time is passed on once.
func (j *job) deliver(r receipt) {
	if !asksToStop(r.signal) {
		if last, ok := j.delivered[r.signal]; !ok || last.host == r.host || r.at.Sub(last.at).Abs() > echoTime {
			j.delivered[r.signal] = r
			j.signal(r.signal)
		}
		return
	}
	if !j.aborted() && (j.stopRequest == nil || r.at.Before(j.stopRequest.at)) {
		j.stopRequest = &r
	}
	if j.signalled.IsZero() {
		j.signalled = time.Now()
		for rank := range j.groups {
			j.askToStop(rank, r.signal)
		}
		j.end(signalGrace)
	}
}

// killAll sends SIGKILL. A job that was told to stop then waits only so long for its output and for other hosts.
func (j *job) killAll() {
	j.killed = true
	j.signal(syscall.SIGKILL)
	if (!j.signalled.IsZero() || j.cancelled) && j.abandon == nil {
		j.abandon = time.After(outputGrace)
	}
}

func (j *job) signal(sig syscall.Signal) {
	for rank := range j.groups {
		j.signalRank(rank, sig)
	}
}

func (j *job) signalRank(rank int, sig syscall.Signal) {
	if j.guard.watches(rank) {
		_ = syscall.Kill(-j.groups[rank], sig)
	}
}
