package main

import (
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOptions(t *testing.T) {
	o, err := parseOptions(strings.Fields("messages -peers sm,ucx -mca a=b=c -sizes 100,4KiB,1MiB"), io.Discard)
	require.NoError(t, err)
	require.Equal(t, []string{"gomca", "sm", "ucx"}, o.contenders)
	require.Equal(t, []string{"a=b=c"}, o.mca)
	require.Equal(t, []int{100, 4096, 1 << 20}, o.sizes)

	for args, want := range map[string]string{
		"nothing":            "choose from access, collectives, conditions, crowd, crowded, grid",
		"-peers mpich":       "choose from copy, gomca",
		"rcache -peers sm":   "choose from gomca, ucx",
		"-peers sm,sm":       "twice",
		"-mca transport":     "name=value",
		"-rounds 0":          "positive",
		"-cases (":           "-cases",
		"-sizes 257MiB":      "256MiB",
		"-rounds 1 messages": "before the flags",
	} {
		_, err := parseOptions(strings.Fields(args), io.Discard)
		require.ErrorContains(t, err, want, args)
	}
}

func TestMissingOpenMPINamesTheRemedy(t *testing.T) {
	o, err := parseOptions([]string{"-subject", "sm", "-peers", "none", "-mpi", t.TempDir()}, io.Discard)
	require.NoError(t, err)
	require.ErrorContains(t, run(t.Context(), o, io.Discard), "install Open MPI")
}

func TestIntelMPIJoinsOnlyTheDefaultPeersOfSuitesThatHaveIt(t *testing.T) {
	for args, want := range map[string][]string{
		"crowded":                       {"gomca", "ompi"},
		"crowded -impi dir":             {"gomca", "ompi", "impi"},
		"crowded -impi dir -peers ompi": {"gomca", "ompi"},
		"netconn -impi dir":             {"netconn", "socket"},
	} {
		o, err := parseOptions(strings.Fields(args), io.Discard)
		require.NoError(t, err)
		require.Equal(t, want, o.contenders, args)
	}
}

func TestMissingIntelHeaderNamesTheRemedy(t *testing.T) {
	o, err := parseOptions([]string{"-subject", "impi", "-peers", "none", "-impi", t.TempDir()}, io.Discard)
	require.NoError(t, err)
	require.ErrorContains(t, run(t.Context(), o, io.Discard), "-impi-include")
}

func TestMissingUCXNamesTheRemedy(t *testing.T) {
	o, err := parseOptions([]string{"rcache", "-subject", "ucx", "-peers", "none", "-mpi", t.TempDir()}, io.Discard)
	require.NoError(t, err)
	require.ErrorContains(t, run(t.Context(), o, io.Discard), "install UCX")
}

func TestLauncherThatExitsIsReported(t *testing.T) {
	l := launch{argv: []string{"sh", "-c", "exit 3"}, ranks: 2}
	_, err := startJob(t.Context(), "quitter", l, filepath.Join(t.TempDir(), "s"))
	require.ErrorContains(t, err, "exit status 3")
}

func FuzzParseSizes(f *testing.F) {
	f.Add("8,4KiB,1MiB,3B")
	f.Fuzz(func(t *testing.T, list string) {
		sizes, _ := parseSizes(list)
		for _, size := range sizes {
			again, err := parseSizes(formatSize(size))
			require.NoError(t, err)
			require.Equal(t, []int{size}, again)
		}
	})
}
