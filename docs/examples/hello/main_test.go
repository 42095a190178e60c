//go:build linux

package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/docs/examples/internal/exampletest"
)

func TestEveryOtherRankIsGreeted(t *testing.T) {
	stdout, stderr := exampletest.Build(t).Launch(t, 3, nil).Wait(0)
	require.ElementsMatch(t, []string{`rank 1 got "hello"`, `rank 2 got "hello"`}, exampletest.Lines(stdout))
	require.Empty(t, stderr)
}
