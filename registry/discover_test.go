package registry_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

func TestPluginPathNeedsTheImport(t *testing.T) {
	set, err := params.Load(params.Isolated(), params.With("plugin_path", t.TempDir()))
	require.NoError(t, err)
	require.ErrorContains(t, registry.Validate(set), `import _ "github.com/gomca/gomca/framework/plugin"`)
}
