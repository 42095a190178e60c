package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

type timerFunc func(protocol.Command) time.Duration

func (f timerFunc) measure(_ benchCase, c protocol.Command) (measurement, error) {
	elapsed := f(c)
	return measurement{elapsed: elapsed, cpu: 2 * elapsed}, nil
}

func (timerFunc) runs(benchCase) bool { return true }

type absentTimer struct{ timerFunc }

func (absentTimer) runs(benchCase) bool { return false }

func TestRoundsAlternateAmongThoseThatRunTheCase(t *testing.T) {
	var order []int
	logged := func(k int) timerFunc {
		return func(protocol.Command) time.Duration {
			order = append(order, k)
			return time.Second
		}
	}
	timers := []timer{logged(0), absentTimer{logged(1)}, logged(2)}
	all, err := runRounds([]benchCase{{units: 1}}, timers, 3, time.Millisecond, func(int) {}, func(int, int) {})
	require.NoError(t, err)
	require.Equal(t, []int{0, 2, 0, 2, 2, 0, 0, 2}, order, "calibration, then three rounds")
	require.Empty(t, all[0][1].samples)
}

func TestPausesFillARoundButAreNotTimed(t *testing.T) {
	paced := benchCase{Workload: protocol.Workload{Pause: time.Millisecond}, units: 1}
	request := timerFunc(func(c protocol.Command) time.Duration { return 100 * time.Duration(c.Iters) })
	all, err := runRounds([]benchCase{paced}, []timer{request}, 2, 20*time.Millisecond, func(int) {}, func(int, int) {})
	require.NoError(t, err)
	require.Equal(t, series{samples: []float64{100, 100}, cpu: []float64{200, 200}, iters: 20}, all[0][0])
}

func TestRoundsRotateAndLastTheRoundTime(t *testing.T) {
	const roundTime = 12 * time.Millisecond
	costs := []time.Duration{100, 3 * time.Microsecond, time.Second}
	var order []int
	last := make([]time.Duration, len(costs))
	var timers []timer
	for k, cost := range costs {
		timers = append(timers, timerFunc(func(c protocol.Command) time.Duration {
			order = append(order, k)
			last[k] = cost * time.Duration(c.Iters)
			return last[k]
		}))
	}
	all, err := runRounds([]benchCase{{units: 2}}, timers, 3, roundTime, func(int) {}, func(int, int) {})
	require.NoError(t, err)
	require.Equal(t, []int{0, 1, 2, 1, 2, 0, 2, 0, 1}, order[len(order)-9:])
	require.Equal(t, []time.Duration{roundTime, roundTime, time.Second}, last)
	require.Equal(t, []float64{50, 50, 50}, all[0][0].samples)
	require.Equal(t, []float64{1500, 1500, 1500}, all[0][1].samples)
}
