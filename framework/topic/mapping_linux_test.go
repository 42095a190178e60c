package topic

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/shm"
)

func TestSubscriberBoundsWhatItMaps(t *testing.T) {
	if testing.Short() {
		t.Skip("it maps terabytes, which an emulator does page by page")
	}
	_, subscribe := fuzzedTopic(t)
	s := subscribe()
	s.monitor.mu.Lock()
	defer s.monitor.mu.Unlock()
	var err error
	for slot := 1; slot <= 4; slot++ {
		require.NoError(t, err)
		file, mem, newErr := shm.NewReadOnlySegment("test", maxMemory+trailerSize)
		require.NoError(t, newErr)
		labelSegment(mem, newSegmentID(9, slot))
		require.NoError(t, shm.Unmap(mem))
		err = s.conn.mapSegment(file)
		require.NoError(t, file.Close())
	}
	require.ErrorIs(t, err, shm.ErrCorrupt)
}
