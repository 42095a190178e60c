//go:build linux

package main

import (
	"fmt"
	"hash/crc32"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/docs/examples/internal/exampletest"
)

func TestEveryFrameIsSeenWholeOrCounted(t *testing.T) {
	const count = 40 // more than the topic's memory holds at once
	example := exampletest.Build(t)
	address := filepath.Join(t.TempDir(), "s")
	recorder := example.Start(t, nil, "recorder", address)
	camera := example.Start(t, nil, "-frames", strconv.Itoa(count), "-interval", "0", "-consumers", "2", "camera", address)
	viewer := example.Start(t, nil, "viewer", address)

	var want []uint32
	frame := make([]byte, frameSize)
	for n := range count {
		draw(frame, n)
		want = append(want, crc32.ChecksumIEEE(frame))
	}
	// seen checks a consumer's output, and returns how many frames it got.
	seen := func(consumer *exampletest.Process) int {
		stdout, _ := consumer.Wait(0)
		lines, next := exampletest.Lines(stdout), 0
		for _, line := range lines {
			var crc uint32
			var lost int
			_, err := fmt.Sscanf(line, "crc %x, after %d lost", &crc, &lost)
			require.NoError(t, err)
			next += lost
			require.Less(t, next, count)
			require.Equal(t, want[next], crc, "frame %d", next)
			next++
		}
		require.Equal(t, count, next)
		return len(lines)
	}
	camera.Wait(0)
	require.Equal(t, count, seen(recorder))
	require.Positive(t, seen(viewer))

	_, stderr := example.Start(t, nil, "camera").Wait(1)
	require.Contains(t, stderr, "usage")
}
