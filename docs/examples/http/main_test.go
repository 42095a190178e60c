//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/docs/examples/internal/exampletest"
)

func TestServeAndGet(t *testing.T) {
	example := exampletest.Build(t)
	socket := filepath.Join(t.TempDir(), "web.sock")

	// Each server is killed as its subtest ends, and the next takes over its file.
	for _, name := range []string{"first", "second"} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, "listening at "+socket, example.Start(t, nil, "serve", socket).NextLog())
			stdout, _ := example.Start(t, nil, "get", socket, "wide world").Wait(0)
			require.Equal(t, fmt.Sprintf("hello, wide world (uid %d, over socket)\n", os.Geteuid()), stdout)
		})
	}

	_, stderr := example.Start(t, nil, "get", socket, "nobody").Wait(1)
	require.Contains(t, stderr, "connection refused")
}
