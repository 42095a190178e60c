package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/cmd/gomca/internal/launch"
)

func executeRun(args ...string) (string, error) { return execute(append([]string{"run"}, args...)...) }

func TestRunLeavesLaterFlagsToTheProgram(t *testing.T) {
	out, err := executeRun("-n", "1", "--tag-output", "sh", "-c", `echo args "$@"; exit 4`, "sh", "-n", "5", "--mca", "x", "--help")
	require.Equal(t, &launch.RankError{Status: 4}, err)
	require.Equal(t, "[0] args -n 5 --mca x --help\n", out)
}

func TestRunExportsOnlyWhatItWasGiven(t *testing.T) {
	out, err := executeRun("-n", "1", "--mca", "transport", "self,theirs", "sh", "-c", "env | grep ^GOMCA_")
	require.NoError(t, err)
	require.Contains(t, out, "theirs")
	require.NotContains(t, strings.ToLower(out), "eager_limit")
}

func TestRunRefusesBeforeAnyRankStarts(t *testing.T) {
	for args, want := range map[string]string{
		"-n 2":                              "needs a program",
		"echo -n 2":                         "number of ranks before the program",
		"-n 0 echo":                         "from 1 to 4096",
		"-n 2 --mca init_timeout soon echo": "init_timeout",
		"-n 2 --mca RANK 1 echo":            "remove --mca rank",
		"-n 2 --dump-after 0 echo":          "above zero",
		"-n 2 --trace none/t.json echo":     "--trace: open none/t.json",
		"-n 2 --config none.conf echo":      "none.conf",
	} {
		out, err := executeRun(strings.Fields(args)...)
		require.ErrorContains(t, err, want, args)
		require.Empty(t, out)
	}
}
