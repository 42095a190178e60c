//go:build verbs && linux

package ibv

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// This needs no device: the library takes a kernel without RDMA for one that does not copy pinned pages.
func TestLibraryIsReadyForAForkFromTheStart(t *testing.T) {
	require.NoError(t, errForkUnsafe)
	require.True(t, forkIsSafe(), "ibv_is_fork_initialized is missing, or says that a fork is unsafe")
}
