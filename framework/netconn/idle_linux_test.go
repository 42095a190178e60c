package netconn_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Both ends are children, so that nothing else shows in their figures.
func TestIdleConnectionsAreCheap(t *testing.T) {
	t.Parallel()
	if os.Getenv("GOMCATEST_EXEC") != "" {
		t.Skip("the figures would be the emulator's")
	}
	const eachWay = 512 << 10
	count := 300
	if raceDetector {
		count = 100
	}
	path, server, client := newPath(t), startChild(t), startChild(t)
	ends := []*child{server, client}
	server.Do(order{Verb: "listen", Path: path})
	before := map[*child]usage{}
	for _, c := range ends {
		c.Do(order{Verb: "collect"})
		before[c] = c.usage()
	}
	server.Begin(order{Verb: "accept", N: count})
	require.Equal(t, "vader", client.Do(order{Verb: "dial", Path: path, N: count}).Transport)
	server.Result()

	small := func(when string) {
		for _, c := range ends {
			c.Do(order{Verb: "collect"})
			var now usage
			var each int
			for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
				now = c.usage()
				each = (now.Shared - before[c].Shared) / count
				if !raceDetector { // whose own memory would count
					each += (now.Private - before[c].Private) / count
				}
				if each <= 64<<10 || time.Now().After(deadline) {
					break
				}
			}
			t.Logf("%s: %d resident bytes each, %d threads", when, each, now.Threads)
			require.LessOrEqual(t, each, 64<<10, "resident bytes of a connection, %s", when)
			require.GreaterOrEqual(t, len(now.Segments), count)
			// The runtime keeps the few that it starts while system calls are slow.
			require.Less(t, now.Threads, before[c].Threads+16, when)
		}
	}
	for _, c := range ends {
		c.Do(order{Verb: "read all", N: eachWay})
	}
	small("unused")
	client.Do(order{Verb: "ask all", N: eachWay})
	small("after a megabyte")

	// The last rings may still be being trimmed, so any one quiet spell will do.
	clock := func() (spent time.Duration) {
		for _, c := range ends {
			spent += c.Do(order{Verb: "clock"}).CPU
		}
		return spent
	}
	for deadline := time.Now().Add(patience); ; {
		start, spent := time.Now(), clock()
		time.Sleep(250 * time.Millisecond)
		share := float64(clock()-spent) / float64(time.Since(start))
		if share < 0.01 {
			t.Logf("both ends together use %.2f%% of a core", 100*share)
			break
		}
		require.True(t, time.Now().Before(deadline), "idle connections use %.1f%% of a core", 100*share)
	}

	client.Do(order{Verb: "ask one", N: eachWay}) // trimmed rings still work
	for _, c := range ends {
		c.Do(order{Verb: "close all"})
		after := c.usage()
		assert.Equal(t, before[c].Descriptors, after.Descriptors)
		assert.Len(t, after.Segments, len(before[c].Segments))
	}
}
