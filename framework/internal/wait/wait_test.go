package wait

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/params"
)

const (
	testLimit = 256 * time.Microsecond
	pollTime  = time.Microsecond
)

// withSpinner runs a test on a fake clock.
func withSpinner(t *testing.T, limit time.Duration, stride int, test func(*testing.T, *Spinner)) {
	set, err := params.Load(params.Isolated(), params.With("spin", limit.String()))
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		defer func(old time.Time) { epoch = old }(epoch)
		epoch = time.Now()
		s := New(set, stride, 4*pollTime)
		test(t, &s)
	})
}

// inVain polls until it is told to sleep, and returns how long that took.
func inVain(s *Spinner, patience time.Duration) (spun time.Duration, yields []time.Duration) {
	for ; ; spun += pollTime {
		switch s.Next(patience) {
		case Sleep:
			return spun, yields
		case Yield:
			yields = append(yields, spun/pollTime)
		case Poll:
		}
		time.Sleep(pollTime)
	}
}

func TestFirstWaitSpinsFullyAndYieldsEverLess(t *testing.T) {
	withSpinner(t, testLimit, 1, func(t *testing.T, s *Spinner) {
		spun, yields := inVain(s, 0)
		require.Equal(t, testLimit, spun)
		require.Equal(t, []time.Duration{4, 8, 16, 32, 64, 128}, yields)
	})
}

func TestSpinningThatNeverPaysBecomesRare(t *testing.T) {
	withSpinner(t, testLimit, 1, func(t *testing.T, s *Spinner) {
		var full []int
		for i := range 2*trickle + 1 {
			if spun, _ := inVain(s, 0); spun > 0 {
				full = append(full, i)
			}
		}
		require.Equal(t, []int{0, trickle, 2 * trickle}, full)
	})
}

func TestWaitsThatEndAwakeEarnABoundedNumberOfSpins(t *testing.T) {
	withSpinner(t, testLimit, 2, func(t *testing.T, s *Spinner) {
		fullSpins := func() (n int) {
			for spun, _ := inVain(s, 0); spun >= testLimit; spun, _ = inVain(s, 0) {
				n++
			}
			return n
		}
		require.Equal(t, 1, fullSpins())
		for range 1000 {
			s.Found() // without having waited
			require.Equal(t, Poll, s.Next(0))
			s.Abandon()
		}
		require.Zero(t, fullSpins())
		for range 1000 {
			require.Equal(t, Poll, s.Next(0))
			s.Found()
		}
		require.Equal(t, savings, fullSpins())
	})
}

func TestWithoutSpinOnlyStrideAndPatienceCount(t *testing.T) {
	withSpinner(t, 0, 8, func(t *testing.T, s *Spinner) {
		spun, _ := inVain(s, 0)
		require.Equal(t, 7*pollTime, spun)
		spun, _ = inVain(s, 40*pollTime)
		require.Equal(t, 47*pollTime, spun)
	})
}
