package params

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	limit  = Size("pool_demo_size_limit", 1<<20, 0, math.MaxInt, "", Synonyms("demo_limit"))
	label  = String("pool_demo_label", "none", "")
	hosts  = List("pool_demo_hosts", []string{"here"}, "")
	pin    = Int("pool_demo_pin", 0, 0, 9999, "", Secret())
	choice = List("pool", nil, "")
)

func init() { Declare(limit, label, hosts, pin, choice) }

// emptyMachine hides the real files and variables, and returns the path of the
// user's file.
func emptyMachine(t *testing.T) string {
	t.Helper()
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, variablePrefix) {
			t.Setenv(name, "") // for its clean-up
			require.NoError(t, os.Unsetenv(name))
		}
	}
	home, saved := t.TempDir(), systemFile
	systemFile = filepath.Join(home, "system.conf")
	t.Cleanup(func() { systemFile = saved })
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", home)
	dir, err := os.UserConfigDir()
	require.NoError(t, err)
	return filepath.Join(dir, "gomca", "params.conf")
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func tempFile(t *testing.T, name, text string) string {
	t.Helper()
	return write(t, filepath.Join(t.TempDir(), name), text)
}

func load(t *testing.T, opts ...Option) *Set {
	t.Helper()
	s, err := Load(opts...)
	require.NoError(t, err)
	return s
}
