package mcaflag

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/params"
)

func newFlags() *Flags {
	cmd := &cobra.Command{Use: "run"}
	cmd.Flags().IntP("np", "n", 1, "")
	cmd.Flags().BoolP("bind", "b", false, "")
	cmd.InitDefaultHelpFlag()
	return Add(cmd)
}

func TestParseUntilProgram(t *testing.T) {
	for _, c := range []struct{ line, settings, rest string }{
		{"-n 2 --mca a 1 --bind -mca b -1 prog --mca c 3 -h", "a=1 b=-1", "prog --mca c 3 -h"},
		{"-bn 2 --config f --mca a=1 --mca=b=x=y prog", "a=1 b=x=y", "prog"},
		{"-n2 --np=3 --mca=a ^b -- --mca c", "a=^b", "--mca c"},
	} {
		f := newFlags()
		rest, err := f.ParseUntilProgram(strings.Fields(c.line))
		require.NoError(t, err, c.line)
		assert.Equal(t, c.settings, strings.Join(f.settings, " "))
		assert.Equal(t, c.rest, strings.Join(rest, " "))
	}
}

func TestParseTakesFlagsAnywhere(t *testing.T) {
	f := newFlags()
	rest, err := f.Parse([]string{"x", "--mca", "a", "1, 2", "y", "--mca", "b", "1", "--mca", "b", ""})
	require.NoError(t, err)
	assert.Equal(t, []string{"x", "y"}, rest)
	set, err := params.Load(append(f.Options(), params.Isolated())...)
	require.NoError(t, err)
	assert.Equal(t, "1, 2", params.String("a", "", "").Get(set))
	assert.False(t, params.String("b", "", "").IsSet(set))
}

func TestParseErrors(t *testing.T) {
	for _, line := range []string{"--mca", "--mca a", "--mca a --bind", "--mca -n 2"} {
		_, err := newFlags().Parse(strings.Fields(line))
		assert.ErrorIs(t, err, errIncomplete, line)
	}
	_, err := newFlags().Parse([]string{"--other"})
	assert.ErrorContains(t, err, "unknown flag: --other")
	_, err = newFlags().Parse([]string{"-h"})
	assert.ErrorIs(t, err, pflag.ErrHelp)
}

func FuzzParse(f *testing.F) {
	f.Add("-bn 2 --mca a 1 prog --mca")
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		if rest, err := newFlags().ParseUntilProgram(args); err == nil && len(rest) > 0 {
			require.Equal(t, args[len(args)-len(rest):], rest)
		}
	})
}
