package plugin

import (
	"bytes"
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/registry"
)

func TestPluginStartsWithAnUnusableTMPDIR(t *testing.T) {
	for _, dir := range []string{"/absent", "/proc", os.DevNull} {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			set := finding(t, install(t, "gomca-cache-good"))
			t.Setenv("TMPDIR", dir)
			c, err := cache.Open(set, "good")
			require.NoError(t, err)
			require.NoError(t, c.Close())
		})
	}
}

func TestFileForAFrameworkWithoutPluginsGetsAWarning(t *testing.T) {
	var logged bytes.Buffer
	log.SetOutput(&logged) // where slog's default handler writes
	defer log.SetOutput(os.Stderr)
	path := install(t, "gomca-pool-mine")
	require.NoError(t, registry.Validate(finding(t, path)))
	require.Contains(t, logged.String(), path+" is ignored")
}
