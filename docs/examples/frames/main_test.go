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

func TestFramesArriveWithoutBeingSent(t *testing.T) {
	frames := exampletest.Build(t)
	for _, count := range []int{1, 3*slots + 1} { // less than the ring, and several times round it
		t.Run(strconv.Itoa(count), func(t *testing.T) {
			rendezvous := "GOMCA_RENDEZVOUS=" + filepath.Join(t.TempDir(), "s")
			watching := frames.Start(t, []string{"GOMCA_RANK=1", "GOMCA_SIZE=2", rendezvous})
			filming := frames.Start(t, []string{"GOMCA_RANK=0", "GOMCA_SIZE=2", rendezvous}, "-frames", strconv.Itoa(count))
			stdout, _ := watching.Wait(0)
			filming.Wait(0)

			lines := exampletest.Lines(stdout)
			require.Len(t, lines, count+1)
			frame := make([]byte, 8<<20)
			for n, line := range lines[:count] {
				draw(frame, n)
				require.Equal(t, fmt.Sprintf("frame %d: crc %08x", n, crc32.ChecksumIEEE(frame)), line)
			}
			var seen, sent int
			_, err := fmt.Sscanf(lines[count], "%d frames, %d bytes in messages", &seen, &sent)
			require.NoError(t, err)
			require.Equal(t, count, seen)
			require.Less(t, sent, 1024, "only the key should travel")
		})
	}
	t.Run("alone", func(t *testing.T) {
		_, stderr := frames.Start(t, nil).Wait(1)
		require.Contains(t, stderr, "needs 2 ranks")
	})
}
