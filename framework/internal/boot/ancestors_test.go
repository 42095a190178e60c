package boot

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheLauncherIsTheAncestorThatSetTheVariables(t *testing.T) {
	env := func(name string) string { return map[string]string{"RANK": "0", "JOB": "inner"}[name] }
	wrapper, outerRank := ancestor{env: []string{"RANK=0", "JOB=inner"}}, ancestor{env: []string{"RANK=0", "JOB=outer"}}
	require.Equal(t, 0, setter([]ancestor{{}, wrapper}, env, "RANK", "JOB"))
	require.Equal(t, 2, setter([]ancestor{wrapper, wrapper, outerRank, {}}, env, "RANK", "JOB", "UNSET"))
	require.Equal(t, 0, setter([]ancestor{wrapper}, env, "UNSET"), "the parent, if no variable gave the place")
}
