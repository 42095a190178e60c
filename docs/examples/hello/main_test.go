//go:build linux

package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/docs/examples/internal/exampletest"
)

func TestEveryRankIsGreeted(t *testing.T) {
	stdout, stderr := exampletest.Build(t).Launch(t, 3, nil).Wait(0)
	require.ElementsMatch(t, []string{
		`rank 0 got "hello" from rank 2`, `rank 1 got "hello" from rank 0`, `rank 2 got "hello" from rank 1`,
	}, exampletest.Lines(stdout))
	require.Empty(t, stderr)
}
