package topic

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A subscriber that does not answer keeps each segment that it is passed. Bursts with pauses between them
// must not pass it a new one each time.
func TestPausesDoNotFeedAStoppedSubscriber(t *testing.T) {
	p, subscribe := fuzzedTopic(t)
	s := subscribe(WithDepth(1))
	s.monitor.mu.Lock()
	defer s.monitor.mu.Unlock()
	const long = 50 << 10
	for range 15 {
		require.NoError(t, p.Send(t.Context(), make([]byte, long)))
		require.NoError(t, p.Send(t.Context(), nil))
		p.trim()
		p.trim()
	}
	p.monitor.mu.Lock()
	defer p.monitor.mu.Unlock()
	require.Less(t, p.members[0].sent, uint64(8*long))
}
