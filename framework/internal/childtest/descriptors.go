package childtest

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// DenyDescriptors keeps this process from opening any, until allow is called or the test ends. It is
// for tests that run beside no others.
func DenyDescriptors(t *testing.T) (allow func()) {
	t.Helper()
	var before unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &before))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: before.Max}))
	allow = func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &before)) }
	t.Cleanup(allow)
	return allow
}

// ExhaustDescriptors lowers this process's RLIMIT_NOFILE, and takes every descriptor that it
// still allows. Restore raises the limit again.
func ExhaustDescriptors() (taken []int, restore func() error, err error) {
	var before unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &before); err != nil {
		return nil, nil, err
	}
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: before.Max}); err != nil {
		return nil, nil, err
	}
	for {
		fd, err := unix.Dup(2)
		if errors.Is(err, unix.EMFILE) {
			return taken, func() error { return unix.Setrlimit(unix.RLIMIT_NOFILE, &before) }, nil
		}
		if err != nil {
			return nil, nil, err
		}
		taken = append(taken, fd)
	}
}
