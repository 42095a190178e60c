package netconn

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/progress"
)

func TestDeadlineIsKeptToTheNanosecond(t *testing.T) {
	for _, ahead := range []time.Duration{1, time.Millisecond, 24 * time.Hour} {
		require.Equal(t, ahead, onClock(progress.Epoch.Add(ahead)))
	}
	require.Zero(t, onClock(time.Time{}))
	require.EqualValues(t, 1, onClock(time.Unix(1, 0)), "the distant past")
	require.EqualValues(t, math.MaxInt64, onClock(time.Unix(1<<40, 0)), "the distant future")
}
