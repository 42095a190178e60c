package info_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry/info"
)

// This program does not import framework/plugin.
func TestWriteReportsAPluginPathThatCannotWork(t *testing.T) {
	set, err := params.Load(params.Isolated(), params.With("plugin_path", t.TempDir()))
	require.NoError(t, err)
	var text strings.Builder
	require.NoError(t, info.Write(&text, set, info.Query{}))
	require.Contains(t, text.String(), "plugin_path is for a part of gomca that is not in this program")
}

func TestWriteMentionsOpenMPIsVariables(t *testing.T) {
	t.Setenv("OMPI_MCA_btl", "tcp")
	t.Setenv("GOMCA_STRICT", "1")
	var text strings.Builder
	require.NoError(t, info.Write(&text, nil, info.Query{}))
	require.Contains(t, text.String(), "OMPI_MCA_btl: only Open MPI reads this variable")
}
