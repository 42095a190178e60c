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

func TestCheckSumsNoticesAMissingTermAndAnOldRound(t *testing.T) {
	sums := []float64{0, 13, 16, 19}
	require.NoError(t, checkSums(sums, 5, 2))
	require.ErrorContains(t, checkSums(sums, 6, 2), "element 1")
	sums[3] = term(5, 0, 3)
	require.ErrorContains(t, checkSums(sums, 5, 2), "element 3")
}

func TestCheckFrameNoticesAWrongSizeAndAnOldStamp(t *testing.T) {
	frame := make([]byte, 24)
	frame[16] = 7
	require.NoError(t, checkFrame(frame, 24, 7))
	require.ErrorContains(t, checkFrame(frame, 32, 7), "24 bytes")
	require.ErrorContains(t, checkFrame(frame, 24, 8), "ends with 0x7")
}
