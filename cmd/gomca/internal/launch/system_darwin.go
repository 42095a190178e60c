package launch

import (
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

// newRendezvous returns an address, and a folder to remove afterwards if any.
func newRendezvous() (address, dir string, err error) {
	dir, err = os.MkdirTemp("", "gomca")
	return filepath.Join(dir, "s"), dir, err
}

func rankAttr() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

var errNoBinding = errors.New("this system cannot bind processes to cores; run without it")

func planBinding(int) ([][]int, error) { return nil, errNoBinding }

func bindThread([]int) error { return errNoBinding }

func slackenTimers(int) {}

// withoutSIGTTOU lets f change the terminal from the background. Here the signal stays ignored.
func withoutSIGTTOU(f func()) {
	signal.Ignore(syscall.SIGTTOU)
	f()
}
