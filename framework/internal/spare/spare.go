// Package spare holds back a few descriptors for the whole process, so that when they run out a
// listener can still accept a dialer and tell it so.
//
// No system call accepts into a given number. So [Exchange] closes a spare first, and for a moment
// any thread can take that number. Two things keep a listener from being left with none:
//
//   - Our own dials, which come in bursts just when the peers' do, stay out of that moment ([Dial]).
//   - There are several spares. If anything else takes one, the next is used, and [Refill] makes
//     up the loss when it can.
package spare

import (
	"net"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/rlimit"
)

// Count is how many descriptors are held back.
const Count = 3

var (
	// mu guards the rest. A spare's number is free only while it is held for writing.
	mu    sync.RWMutex
	users int
	held  []int // oldest first
)

// Retain makes sure of the spares until Release. After an error there is nothing to release.
func Retain() error {
	mu.Lock()
	defer mu.Unlock()
	users++
	err := refillLocked()
	if err != nil {
		releaseLocked()
	}
	return err
}

// Release undoes one Retain. The last closes the spares.
func Release() {
	mu.Lock()
	defer mu.Unlock()
	releaseLocked()
}

func releaseLocked() {
	users--
	for users == 0 && len(held) > 0 {
		closeOldestLocked()
	}
}

// Refill replaces the spares that were lost, as far as there are descriptors.
func Refill() {
	mu.Lock()
	defer mu.Unlock()
	_ = refillLocked()
}

func refillLocked() error {
	for users > 0 && len(held) < Count {
		if err := holdLocked(idleSocket); err != nil {
			return err
		}
	}
	return nil
}

// Surplus refills the spares, and reports whether a descriptor is free beyond them.
func Surplus() bool {
	mu.Lock()
	defer mu.Unlock()
	err := refillLocked()
	if err == nil {
		err = holdLocked(idleSocket)
	}
	if err == nil {
		closeOldestLocked()
	}
	return err == nil
}

// Exchange frees a spare's number for open, and keeps the descriptor that open makes in its place,
// until later exchanges close it. If open finds the number taken, it is called again with the next.
func Exchange(open func() (int, error)) error {
	mu.Lock()
	defer mu.Unlock()
	err := error(unix.EMFILE)
	for len(held) > 0 && rlimit.OutOfDescriptors(err) {
		closeOldestLocked()
		err = holdLocked(open)
	}
	_ = refillLocked() // open may have failed for another reason, and left the number free
	return err
}

// Dial calls dial with a dialer whose socket cannot take a spare's number.
func Dial[C net.Conn](dialer net.Dialer, dial func(*net.Dialer) (C, error)) (C, error) {
	mu.RLock()
	opened := sync.OnceFunc(mu.RUnlock)
	defer opened()
	dialer.Control = func(string, string, syscall.RawConn) error {
		opened()
		return nil
	}
	return dial(&dialer)
}

// idleSocket makes a spare. It is a socket, since a jail may have no file to open.
func idleSocket() (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	return fd, os.NewSyscallError("socket", err)
}

func holdLocked(open func() (int, error)) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := open()
	if err == nil {
		unix.CloseOnExec(fd)
		held = append(held, fd)
	}
	return err
}

func closeOldestLocked() {
	_ = unix.Close(held[0])
	held = slices.Delete(held, 0, 1)
}
