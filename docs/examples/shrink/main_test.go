//go:build linux

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/docs/examples/internal/exampletest"
)

// In round 9, the last, the column that has lost no rank finishes and the other does not.
func TestSurvivorsGetTheRightAnswer(t *testing.T) {
	shrink := exampletest.Build(t)
	for _, lost := range []string{"0", "2"} {
		for _, round := range []string{"5", "9"} {
			stdout, _ := shrink.Launch(t, 4, []string{"--keep-going"}, "-lose", lost, "-round", round).Wait(1)
			require.Equal(t, strings.Repeat("78498 primes, counted by 3 of 4 ranks\n", 3), stdout, "rank %s, round %s", lost, round)
		}
	}
}
