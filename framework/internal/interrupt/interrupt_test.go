package interrupt

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func TestStopWaitsForAnInterruptionThatHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		finish, stopped := make(chan struct{}), make(chan bool, 1)
		stop := With(ctx, func() { <-finish })
		cancel()
		synctest.Wait()
		go func() { stopped <- stop() }()
		synctest.Wait()
		early := len(stopped) > 0
		close(finish)
		require.False(t, early)
		require.False(t, <-stopped)
		require.False(t, stop())
	})
}

func TestNothingRunsAfterStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		stop := With(ctx, func() { t.Error("it ran") })
		require.True(t, stop())
		cancel()
		synctest.Wait()
		require.True(t, stop())
	})
}
