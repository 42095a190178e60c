//go:build guest

package confined

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestYama runs alone, and ends at scope 3, which only a reboot undoes.
func TestYama(t *testing.T) {
	if os.Getenv("GOMCATEST_GUEST") == "" {
		t.Fatal("this test changes a sysctl for good: run it with testsuite/guest/run")
	}
	atScope := func(scope string, test func(t *testing.T, j job)) {
		t.Run("scope "+scope, func(t *testing.T) {
			require.NoError(t, os.WriteFile("/proc/sys/kernel/yama/ptrace_scope", []byte(scope), 0))
			test(t, newJob(t, cell{uid: user}))
		})
	}
	withoutCMA := func(t *testing.T, j job, pairs ...string) {
		j.init(pairs...)
		j.exercise()
		require.Equal(t, both("pipeline"), accessPaths(j[0], j[1], false))
		require.Equal(t, "pipeline", sendStopped(j[0], j[1], false))
		j.do("Rank.Close", nil)
	}

	atScope("1", func(t *testing.T, j job) {
		withoutCMA(t, j, "transport_vader_cma_ptracer", "false")
		require.NotContains(t, ask[string](j[0], "Rank.Info", []string{}), "cma is not used")
		j.init(forceCMA...)
		for rank, from := range j {
			require.Equal(t, "cma", send(from, j[1-rank], fresh(large, false)))
			require.Equal(t, both("cma"), accessPaths(from, j[1-rank], false))
		}
	})
	for _, scope := range []string{"2", "3"} {
		atScope(scope, func(t *testing.T, j job) {
			withoutCMA(t, j)
			why := "kernel.yama.ptrace_scope is " + scope
			require.Contains(t, ask[string](j[0], "Rank.Info", []string{}), "cma is not used: "+why)
			requireNamed(t, j.tryInit(forceCMA...), forcedCMA, why)

			root := newJob(t, cell{})
			if scope == "3" {
				withoutCMA(t, root)
				return
			}
			root.init(forceCMA...)
			require.Equal(t, "cma", send(root[0], root[1], fresh(large, false)), "CAP_SYS_PTRACE is exempt")
		})
	}
}
