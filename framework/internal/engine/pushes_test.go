package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
)

func TestOnlySlowPushesInARowPauseOnlyShortMessages(t *testing.T) {
	const short, long = 64 << 10, 512 << 10
	p := peer{direct: struct{ transport.Direct }{}, directMin: short, pullMin: long}
	for range 10 {
		p.pushes.note(short, time.Millisecond)
		p.pushes.note(short, time.Microsecond)
		require.False(t, p.streams(short))
	}
	for range slowPushes {
		p.pushes.note(short, time.Millisecond)
	}
	for range pushPause {
		require.True(t, p.streams(short))
		require.False(t, p.streams(long))
		p.streamed(short - 1)
		p.streamed(short)
		p.streamed(long)
	}
	require.False(t, p.streams(short))
}
