package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
)

func TestOnlySlowHelpsInARowPauseOnlyShortMessages(t *testing.T) {
	const short, long = 64 << 10, 512 << 10
	p := peer{direct: struct{ transport.Direct }{}, directMin: short, pullMin: long}
	for range 10 {
		p.helps.note(short, time.Millisecond)
		p.helps.note(short, time.Microsecond)
		require.False(t, p.streams(short))
	}
	for range slowHelps {
		p.helps.note(short, time.Millisecond)
	}
	for range helpPause {
		require.True(t, p.streams(short))
		require.False(t, p.streams(long))
		p.streamed(short - 1)
		p.streamed(short)
		p.streamed(long)
	}
	require.False(t, p.streams(short))
}
