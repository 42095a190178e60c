package cli

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/topic"
)

func TestTopicShowsLagAndLosses(t *testing.T) {
	address := "@cli-topic-" + rand.Text()
	_, err := execute("topic", address)
	require.ErrorContains(t, err, address)

	publisher, err := topic.Listen(address)
	require.NoError(t, err)
	defer publisher.Close()
	for _, opts := range [][]topic.Option{nil, {topic.WithDepth(2)}} {
		subscriber, err := topic.Subscribe(t.Context(), address, opts...)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, subscriber.Close()) })
	}
	for range 5 {
		require.NoError(t, publisher.Send(t.Context(), []byte("tick")))
	}
	out, err := execute("topic", address)
	require.NoError(t, err)
	want := fmt.Sprintf("PID UID LAG LOST HELD DEPTH %d %d 5 0 0 - %[1]d %[2]d 2 3 0 2", os.Getpid(), os.Getuid())
	require.Contains(t, strings.Join(strings.Fields(out), " "), want)
}
