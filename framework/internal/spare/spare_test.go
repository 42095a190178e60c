package spare

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/childtest"
)

func retain(t *testing.T) {
	require.NoError(t, Retain())
	t.Cleanup(Release)
}

// exhaust takes every free descriptor until the test ends, and returns the way to give one back.
func exhaust(t *testing.T) (freeOne func()) {
	taken, restore, err := childtest.ExhaustDescriptors()
	require.NoError(t, err)
	freeOne = func() {
		require.NoError(t, unix.Close(taken[0]))
		taken = taken[1:]
	}
	t.Cleanup(func() {
		for len(taken) > 0 {
			freeOne()
		}
		require.NoError(t, restore())
	})
	return freeOne
}

func TestAnExchangeGoesOnWhenItsNumberIsTaken(t *testing.T) {
	retain(t)
	freeOne := exhaust(t)
	// The program takes the freed number so many times, just ahead of the exchange.
	exchange := func(thefts int) error {
		return Exchange(func() (int, error) {
			if thefts > 0 {
				thefts--
				stolen, err := idleSocket()
				require.NoError(t, err)
				t.Cleanup(func() { _ = unix.Close(stolen) })
			}
			return idleSocket()
		})
	}
	require.NoError(t, exchange(Count-1))
	require.NoError(t, exchange(0))
	require.ErrorIs(t, exchange(1), unix.EMFILE)
	require.ErrorIs(t, exchange(0), unix.EMFILE)

	for range Count {
		freeOne()
		require.False(t, Surplus(), "the spares come first")
		require.NoError(t, exchange(0))
	}
	freeOne()
	require.True(t, Surplus())
	require.True(t, Surplus(), "asking used up the descriptor")
}

func TestAnExchangeThatFindsNobodyLosesNoSpare(t *testing.T) {
	retain(t)
	require.ErrorIs(t, Exchange(func() (int, error) { return -1, unix.EAGAIN }), unix.EAGAIN)
	require.Len(t, held, Count)
}

func TestSparesLastFromTheFirstRetainToTheLastRelease(t *testing.T) {
	freeOne := exhaust(t)
	for range Count {
		require.ErrorIs(t, Retain(), unix.EMFILE)
		require.Empty(t, held)
		freeOne()
	}
	require.NoError(t, Retain())
	require.NoError(t, Retain())
	Release()
	require.Len(t, held, Count)
	Release()
	Refill()
	require.Empty(t, held)
}

func TestNoDialOpensASocketWhileASpareIsFree(t *testing.T) {
	retain(t)
	require.NoError(t, Exchange(func() (int, error) {
		require.False(t, mu.TryRLock(), "a dial could take the spare's number")
		return idleSocket()
	}))
}

func TestDialLeavesSparesFreeToExchangeHoweverItEnds(t *testing.T) {
	retain(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, ctx := range []context.Context{t.Context(), ended} {
		sock, err := Dial(net.Dialer{}, func(d *net.Dialer) (net.Conn, error) { return d.DialContext(ctx, "tcp", listener.Addr().String()) })
		require.Equal(t, ctx.Err() != nil, err != nil, "%v", err)
		if err == nil {
			require.NoError(t, sock.Close())
		}
		require.NoError(t, Exchange(idleSocket)) // hangs if the dial kept the lock
	}
}
