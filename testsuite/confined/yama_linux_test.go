//go:build guest

package confined

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/comm"
)

func setSysctl(t *testing.T, name, value string) {
	if os.Getenv("GOMCATEST_GUEST") == "" {
		t.Fatal("this test changes a sysctl for good: run it with testsuite/guest/run")
	}
	require.NoError(t, os.WriteFile("/proc/sys/"+name, []byte(value), 0))
}

func TestStrictOvercommitFailsAllocAndRaisesNoSignal(t *testing.T) {
	setSysctl(t, "vm/overcommit_memory", "2")
	defer setSysctl(t, "vm/overcommit_memory", "0")
	c, err := comm.Init(t.Context())
	require.NoError(t, err)
	defer c.Close()
	for {
		buf, err := c.Alloc(100 << 20)
		if err != nil {
			require.ErrorContains(t, err, "overcommit_memory")
			return
		}
		t.Cleanup(func() { require.NoError(t, c.Free(buf)) })
		for i := 0; i < len(buf); i += 4096 {
			buf[i] = 1
		}
	}
}

// A grant shows in what a sibling may do, so these ranks read each other directly.
func TestYamaGrantLastsFromTheFirstPeerToClose(t *testing.T) {
	setSysctl(t, "kernel/yama/ptrace_scope", "1")
	j := newJob(t, cell{uid: user})
	mayRead := func() bool { return ask[bool](j[0], "Jail.MayRead", ask[int](j[1], "Jail.PID", nil)) }
	j[1].do("Rank.Init", []string{})
	require.False(t, mayRead(), "a job of one rank")
	j[1].do("Rank.Close", nil)
	j.init("single_copy_mechanism", "attach")
	require.False(t, mayRead(), "cma is ruled out")
	j.do("Rank.Close", nil)
	j.init()
	j.exercise()
	require.True(t, mayRead())
	j.do("Rank.Close", nil)
	require.False(t, mayRead(), "after Close")
}

// MayRead reports whether the kernel gets as far as finding that address 0 is not mapped.
func (*Jail) MayRead(pid int, may *bool) error {
	_, err := unix.ProcessVMReadv(pid, []unix.Iovec{{Base: new(byte), Len: 1}}, []unix.RemoteIovec{{Len: 1}}, 0)
	*may = errors.Is(err, unix.EFAULT)
	return nil
}

// TestYama comes last, since it ends at scope 3, which only a reboot undoes.
func TestYama(t *testing.T) {
	atScope := func(scope string, test func(t *testing.T, j job)) {
		t.Run("scope "+scope, func(t *testing.T) {
			setSysctl(t, "kernel/yama/ptrace_scope", scope)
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
			require.Contains(t, ask[string](j[0], "Rank.Info", []string{}), "cannot run here: "+why)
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
