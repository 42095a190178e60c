package cli

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/all"
)

func executeInfo(args ...string) (string, error) {
	var out strings.Builder
	root := newRootCommand()
	root.SetOut(&out)
	root.SetArgs(append([]string{"info"}, args...))
	err := root.Execute()
	return out.String(), err
}

func TestInfoCommand(t *testing.T) {
	out, err := executeInfo("btl", "--mca", "btl_self_priority", "7", "self")
	require.NoError(t, err)
	assert.Contains(t, out, "transport_self_priority = 7  (from --mca; default ")

	out, err = executeInfo("--help")
	require.NoError(t, err)
	assert.Contains(t, out, "--mca name value")

	out, err = executeInfo("--json", "--mca", "transport", "openib")
	assert.ErrorContains(t, err, `no transport component is named "openib"`)
	assert.Contains(t, out, `"name": "self"`)

	_, err = executeInfo("--jsn")
	assert.EqualError(t, err, "unknown flag: --jsn (see gomca info --help)")
}

func TestReportFailure(t *testing.T) {
	var out strings.Builder
	assert.Equal(t, 1, reportFailure(&out, errors.New("plain")))
	assert.Equal(t, 3, reportFailure(&out, fmt.Errorf("rank 1: %w", exec.Command("/bin/sh", "-c", "exit 3").Run())))
	assert.Equal(t, "gomca: plain\ngomca: rank 1: exit status 3\n", out.String())
}
