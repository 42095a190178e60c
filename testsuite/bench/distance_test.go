package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLineTimesNameTheDistanceAndItsRange(t *testing.T) {
	require.Equal(t, "near: a cache line crosses in 20.0 ns to 30.0 ns", lineTimes{30, 20}.String())
	require.Equal(t, "far: a cache line crosses in 100 ns to 210 ns", lineTimes{100, 210}.String())
	require.Equal(t, "near in 1 of 3 samples, far in the others: a cache line crosses in 20.0 ns to 210 ns", lineTimes{200, 20, 210}.String())
	require.Equal(t, "unknown", lineTimes{}.distance())
}
