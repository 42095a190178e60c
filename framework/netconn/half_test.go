package netconn

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDeadlineIsKeptToTheNanosecond(t *testing.T) {
	for _, ahead := range []time.Duration{1, time.Millisecond, 24 * time.Hour} {
		require.Equal(t, ahead, sinceEpoch(epoch.Add(ahead)))
	}
	require.Zero(t, sinceEpoch(time.Time{}))
	require.EqualValues(t, 1, sinceEpoch(time.Unix(1, 0)), "the distant past")
	require.EqualValues(t, math.MaxInt64, sinceEpoch(time.Unix(1<<40, 0)), "the distant future")
}
