//go:build linux

package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/docs/examples/internal/exampletest"
)

func TestEveryRankGetsItsPoints(t *testing.T) {
	stdout, stderr := exampletest.Build(t).Launch(t, 3, nil).Wait(0)
	require.ElementsMatch(t, []string{
		`rank 0 got [{1 2} {3 4}] from rank 2`, `rank 1 got [{1 2} {3 4}] from rank 0`, `rank 2 got [{1 2} {3 4}] from rank 1`,
	}, exampletest.Lines(stdout))
	require.Empty(t, stderr)
}
