package registry_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

func TestPluginPathIsIgnoredWithoutTheImport(t *testing.T) {
	set, err := params.Load(params.Isolated(), params.With("plugin_path", t.TempDir()))
	require.NoError(t, err)
	require.NoError(t, registry.Validate(set))
}
