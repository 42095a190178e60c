package cli

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/all"
)

func executeInfo(args ...string) (string, error) {
	return execute(append([]string{"info"}, args...)...)
}

func execute(args ...string) (string, error) {
	var out strings.Builder
	root := newRootCommand()
	root.SetOut(&out)
	root.SetErr(io.Discard)
	root.SetIn(strings.NewReader(""))
	root.SetArgs(args)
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

func TestInfoFindsParameters(t *testing.T) {
	out, err := executeInfo("leave_pinned")
	require.NoError(t, err)
	assert.Contains(t, out, "pool_rdma_leave_pinned = ")
	assert.NotContains(t, out, "size_limit = ")

	out, err = executeInfo("--changed", "--mca", "init_timeout", "3s")
	require.NoError(t, err)
	assert.Contains(t, out, "init_timeout = 3s")
	assert.NotContains(t, out, "(default)")
}

func TestCommandsTakeAComponentEitherWay(t *testing.T) {
	for _, command := range [][]string{{"info"}, {"conform", "--run", "StartsEmpty"}} {
		joined, err := execute(append(command, "cache/flat")...)
		require.NoError(t, err)
		apart, err := execute(append(command, "cache", "flat")...)
		require.NoError(t, err)
		assert.Contains(t, joined, "flat")
		assert.Equal(t, strings.Count(joined, "\n"), strings.Count(apart, "\n"))
	}
}

func TestVersion(t *testing.T) {
	out, err := execute("version")
	require.NoError(t, err)
	assert.Regexp(t, `^gomca version \S+ go1`, out)
}

func TestCompletion(t *testing.T) {
	for line, want := range map[string]string{
		"info transport/va":               "transport/vader",
		"info leave_":                     "leave_pinned",
		"conform cache/":                  "cache/flat",
		"run -n 2 --mca init_t":           "init_timeout",
		"run -n 2 --mca transport self,v": "self,vader",
	} {
		out, err := execute(append([]string{"__complete"}, strings.Fields(line)...)...)
		require.NoError(t, err)
		assert.Regexp(t, `(?m)^`+want+`\s`, out, line)
	}
}
