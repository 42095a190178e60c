package topic_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/topic"
)

func TestInspectSaysThatNoPublisherIsRunning(t *testing.T) {
	_, err := topic.Inspect(t.Context(), newAddress(t))
	require.ErrorContains(t, err, "no publisher is running")
}
