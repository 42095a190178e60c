package progress

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSleepingInTheNetworkPollerAllocatesNothing(t *testing.T) {
	process.retain()
	defer process.release()
	process.networkMu.Lock()
	defer process.networkMu.Unlock()
	require.Zero(t, testing.AllocsPerRun(100, process.sleepInNetworkPollerLocked))
}
