package cli

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Without host 0 the launchers no longer hear each other, but the ranks still do.
func TestHostsKeepGoingWithoutHostZero(t *testing.T) {
	t.Parallel()
	all := startHosts(t, []int{1, 1, 1}, append([]string{"--keep-going"}, self(t, "rank", "follow")...)...)
	for _, p := range all {
		p.ready(1)
	}
	require.NoError(t, all[0].Process.Kill())
	all[0].finish()
	for _, p := range all[1:] {
		require.Contains(t, p.line(), "launcher of host 0 has died")
	}
	require.NoError(t, all[2].Process.Signal(syscall.SIGTERM))
	require.Equal(t, "rank 2 is gone", all[1].line())
	requireEnd(t, all[1:], 1, "launcher of host 0 has died")
}
