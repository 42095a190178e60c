//go:build linux

package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/docs/examples/internal/exampletest"
)

func TestSurvivorsGetTheRightAnswer(t *testing.T) {
	shrink := exampletest.Build(t)
	for _, lost := range []string{"0", "2"} {
		stdout, _ := shrink.Launch(t, 4, []string{"--keep-going"}, "-lose", lost).Wait(1)
		require.Equal(t, "78498 primes, counted by 3 of 4 ranks\n", stdout)
	}
}
