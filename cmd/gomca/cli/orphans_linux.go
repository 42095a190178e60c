package cli

import (
	"os"
	"os/signal"
	"runtime"

	"golang.org/x/sys/unix"
)

// Only a lock taken during initialization keeps main on the first thread.
func init() {
	if os.Getpid() == 1 {
		runtime.LockOSThread()
	}
}

// reapOrphansDuring calls command. In a container's first process, which adopts every orphan
// there, it meanwhile reaps those that exit.
//
// It must not take the status of a child that command waits for. Linux keeps children by thread:
// a process belongs to the thread that started it, an orphan goes to the first thread, and
// WNOTHREAD waits only for the calling thread's. So the first thread reaps and starts nothing.
// The children of a thread that ends would pass to it too, so command has a thread of its own,
// which lasts until it returns.
func reapOrphansDuring(command func() error) error {
	if unix.Gettid() != 1 {
		return command()
	}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	defer signal.Stop(exits)
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		done <- command()
	}()
	for {
		if pid, _ := unix.Wait4(-1, nil, unix.WNOHANG|unix.WNOTHREAD, nil); pid > 0 {
			continue // one signal may stand for several exits
		}
		select {
		case err := <-done:
			return err
		case <-exits:
		}
	}
}
