package rlimit

import (
	"fmt"
	"io"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheLimitIsNamedOnce(t *testing.T) {
	err := Explain(fmt.Errorf("dial: %w", Explain(syscall.EMFILE)))
	require.EqualError(t, err, "dial: too many open files (raise RLIMIT_NOFILE, ulimit -n)")
	require.True(t, OutOfDescriptors(err))
	require.Same(t, io.EOF, Explain(io.EOF))
}
