package launch

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Only the foreground process group may read a terminal or change its modes, and that must stay the
// launcher's, which is to get Ctrl-C and Ctrl-Z. A rank that tries is stopped. If the job is in the
// foreground, the launcher then lends it the terminal just long enough to start its call again: the
// kernel checks only at the start. If not, the whole job stops, as any command would.

// loanTime is how long a rank has to start its call.
const loanTime = 20 * time.Millisecond

// A terminal is the launcher's controlling one, if it has one.
type terminal struct {
	fd       int // -1 if it has none
	borrower int // the group that has it, or 0
}

func openTerminal() terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		fd = -1
	}
	return terminal{fd: fd}
}

func (t *terminal) foreground() int {
	group, _ := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP) // 0 is nobody's
	return int(int32(group))
}

// lend gives the terminal to a group, and reports whether it could: only the foreground job can.
func (t *terminal) lend(group int) bool {
	t.reclaim()
	if t.foreground() != unix.Getpgrp() {
		return false
	}
	t.borrower = group
	t.give(group)
	return true
}

// reclaim ends a loan, unless a shell has taken the terminal meanwhile.
func (t *terminal) reclaim() {
	if t.borrower != 0 && t.foreground() == t.borrower {
		t.give(unix.Getpgrp())
	}
	t.borrower = 0
}

func (t *terminal) give(group int) {
	withoutSIGTTOU(func() { _ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group) }) // the group may have gone
}

func (t *terminal) close() {
	if t.fd >= 0 {
		_ = unix.Close(t.fd)
	}
}

// rankNeedsTerminal handles a rank that the terminal has stopped.
func (j *job) rankNeedsTerminal(rank int, sig syscall.Signal) {
	lent := j.terminal.lend(j.groups[rank])
	if !lent {
		j.signal(syscall.SIGTSTP)
		_ = syscall.Kill(0, sig)
		return
	}
	j.signalRank(rank, syscall.SIGCONT)
	j.loan = time.After(loanTime)
}
