// Package testprogram builds the programs that gomca's own tests run, in this folder and in docs.
package testprogram

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Gomca is the package of the gomca command.
const Gomca = "github.com/gomca/gomca/cmd/gomca"

// Build builds a main package, given by import path or absolute folder, and returns a program of
// the same name that lasts as long as the test.
//
// It uses go run, with cp in place of running, because go run keeps what it links in the build
// cache and go build does not. So the tests of all packages link a program once between them.
func Build(t *testing.T, pkg string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), filepath.Base(pkg))
	out, err := exec.CommandContext(t.Context(), "go", "run", "-buildvcs=false", "-exec", "cp", pkg, program).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return program
}
