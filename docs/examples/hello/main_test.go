//go:build linux

package main

import (
	"os"
	"strings"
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

func TestREADMEShowsThisProgram(t *testing.T) {
	source, err := os.ReadFile("main.go")
	require.NoError(t, err)
	readme, err := os.ReadFile("../../../README.md")
	require.NoError(t, err)
	_, function, found := strings.Cut(string(source), "\nfunc hello")
	require.True(t, found)
	require.Contains(t, string(readme), function)
}
