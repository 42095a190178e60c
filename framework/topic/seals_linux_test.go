package topic

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/shm"
)

func TestSharedDescriptorsCannotWrite(t *testing.T) {
	p, subscribe := fuzzedTopic(t)
	subscribe() // so that the segment stays open
	require.NoError(t, p.Send(t.Context(), []byte("x")))
	p.monitor.mu.Lock()
	defer p.monitor.mu.Unlock()
	for _, file := range []*shm.Segment{p.headerFile, p.log.file, p.arena.open[1].file} {
		_, mapErr := file.Map(0, file.Size(), true)
		_, writeErr := unix.Pwrite(file.Fd(), []byte{1}, 0)
		punchErr := unix.Fallocate(file.Fd(), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 4096)
		for _, err := range []error{mapErr, writeErr, punchErr} {
			require.ErrorIs(t, err, unix.EPERM)
		}
	}
}
