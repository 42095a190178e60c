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
		"nothing":            "choose from access, collectives, conditions, crowd, messages",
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

func TestEveryTargetHasACase(t *testing.T) {
	s, withTargets := suites["messages"], 0
	for _, c := range s.cases(s.sizes) {
		if len(c.targets) > 0 {
			withTargets++
		}
	}
	require.Len(t, messageTargets, withTargets)
}

func TestDefaultRunsJudgeTheirTargets(t *testing.T) {
	for name, want := range map[string][]string{
		"collectives": {"barrier", "allreduce/8B", "allreduce/1MiB"},
		"access":      {"handover/64MiB", "get/1MiB"},
		"tcp":         {"pingpong/8B", "pingpong/1MiB"},
		"crowd":       {"pingpong/8B/62idle", "pingpong/8B/10000posted"},
		"token":       {"token/8B/onecore", "token/8B/unbound"},
		"netconn": {
			"echo/64B", "bulk/64KiB", "http", "grpc", "echo/64B/64conns", "http/64conns", "echo/64B/maxprocs1", "http/maxprocs1",
			"echo/64B/onecore", "http/onecore", "echo/64B/paced", "http/paced",
		},
	} {
		o, err := parseOptions([]string{name}, io.Discard)
		require.NoError(t, err)
		var judged []string
		for _, c := range suites[name].cases(suites[name].sizes) {
			all := make([]series, len(o.contenders))
			for i, contender := range o.contenders {
				if c.includes(contender) {
					all[i].samples = []float64{1}
				}
			}
			if len(summarize(c, o.contenders, all).Verdicts) > 0 {
				judged = append(judged, c.Name)
			}
		}
		require.Equal(t, want, judged)
	}
}

func TestMissingOpenMPINamesTheRemedy(t *testing.T) {
	o, err := parseOptions([]string{"-subject", "sm", "-peers", "none", "-mpi", t.TempDir()}, io.Discard)
	require.NoError(t, err)
	require.ErrorContains(t, run(t.Context(), o, io.Discard), "install Open MPI")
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
