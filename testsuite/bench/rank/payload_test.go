package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

func TestCheckNoticesEveryWrongByteAndStaleLine(t *testing.T) {
	c := protocol.Command{Workload: protocol.Workload{Size: 77, Window: 3, Touch: true}, Iters: 300, Seed: 5}
	r := &runner{rank: 1}
	require.NoError(t, r.prepare(c.Workload, false, true))
	for n := range c.Window {
		buf := slot(r.recv, c.Size, n)
		fill(buf, c.Seed, r.peer, n)
		for i := range c.Iters {
			writeLines(buf, byte(i))
			r.touched += readLines(buf)
		}
	}
	require.NoError(t, r.check(c))

	last := slot(r.recv, c.Size, c.Window-1)
	for i := range last {
		last[i]++
		require.ErrorContains(t, r.check(c), "message 2")
		last[i]--
	}
	r.touched--
	require.ErrorContains(t, r.check(c), "stale")
	r.touched++
	c.Seed++
	require.ErrorContains(t, r.check(c), "wrong bytes")
}
