package info_test

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry/info"
)

// This program does not import framework/plugin, so every selection would fail.
func TestWriteReportsAPluginPathThatCannotWork(t *testing.T) {
	set, err := params.Load(params.Isolated(), params.With("plugin_path", t.TempDir()))
	require.NoError(t, err)
	require.ErrorContains(t, info.Write(io.Discard, set, info.Query{}), "cannot load plugins")
}
