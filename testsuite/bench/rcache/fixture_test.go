package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

func TestMeasureChecksWhatItTimed(t *testing.T) {
	for _, op := range []protocol.Op{protocol.Mapped, protocol.Heap} {
		for leavePinned, path := range map[bool]string{true: "hit", false: "miss"} {
			f, err := newFixture(protocol.Workload{Op: op, Size: 4096, Window: 16}, leavePinned)
			require.NoError(t, err)
			reply, err := f.measure(1, 100)
			require.NoError(t, err)
			require.Contains(t, reply.Text, path)

			f.leavePinned = !leavePinned // expect what the pool does not do
			_, err = f.measure(1, 100)
			require.ErrorContains(t, err, "not every visit")
			require.NoError(t, f.close())
		}
	}
}
