//go:build linux

package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/docs/examples/internal/exampletest"
)

func TestEveryTransportFindsTheLongestSequence(t *testing.T) {
	counter := exampletest.Build(t)
	for _, transport := range []string{"vader", "tcp"} {
		stdout, _ := counter.Launch(t, 3, []string{"--mca", "transport", transport}).Wait(0)
		require.Equal(t, "837799 takes 524 steps\n", stdout)
	}
}
