package confined

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/testsuite/internal/suite"
	"github.com/gomca/gomca/testsuite/testprogram"
)

const container = unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS

// meetInFolder starts a job that shares a folder and no secret. A rank with a
// mount namespace sees nothing else, and sees the folder under another name.
func meetInFolder(t *testing.T, namespaces [2]uintptr, pairs ...string) (j job, folder string) {
	t.Helper()
	folder = t.TempDir()
	var waits [2]func() error
	for rank, flags := range namespaces {
		j[rank] = start(t, cell{namespaces: flags})
		seen := folder
		if flags&unix.CLONE_NEWNS != 0 {
			j[rank].do("Jail.Chroot", folder)
			seen = "/job"
		}
		waits[rank] = j[rank].beginInit(rank, append([]string{"size", "2", "rendezvous", seen + "/meet"}, pairs...))
	}
	require.NoError(t, errors.Join(waits[0](), waits[1]()))
	return j, folder
}

func TestRanksInOtherNamespacesShareMemory(t *testing.T) {
	t.Parallel()
	for name, namespaces := range map[string][2]uintptr{
		"pid":         {unix.CLONE_NEWPID, unix.CLONE_NEWPID},
		"mount":       {unix.CLONE_NEWNS, unix.CLONE_NEWNS},
		"network":     {unix.CLONE_NEWNET, unix.CLONE_NEWNET},
		"all":         {container, container},
		"rank 0 only": {container, 0},
		"rank 1 only": {0, container},
	} {
		t.Run(name, func(t *testing.T) {
			j, folder := meetInFolder(t, namespaces)
			j.exercise()
			j.do("Rank.Close", nil)
			left, err := filepath.Glob(folder + "/meet*")
			require.NoError(t, err)
			require.Empty(t, left)
		})
	}
}

// To each of these ranks, the other's pid is its own.
func TestRanksThatAreBothPID1DoNotUseCMA(t *testing.T) {
	t.Parallel()
	j, _ := meetInFolder(t, [2]uintptr{container, container})
	for rank, from := range j {
		require.Equal(t, 1, ask[int](from, "Jail.PID", nil))
		require.Equal(t, both("pipeline"), accessPaths(from, j[1-rank], false))
		require.Equal(t, "pipeline", sendStopped(from, j[1-rank], false))
	}
}

func TestCMAUsesThePIDThatTheKernelGives(t *testing.T) {
	t.Parallel()
	j, _ := meetInFolder(t, [2]uintptr{0, unix.CLONE_NEWPID})
	require.Equal(t, 1, ask[int](j[1], "Jail.PID", nil))
	require.Equal(t, both("cma"), accessPaths(j[0], j[1], false), "from outside, the rank has another pid")
	require.Equal(t, both("pipeline"), accessPaths(j[1], j[0], false), "from inside, the other has none")
}

func TestForcedCMAAcrossPIDNamespacesSaysWhy(t *testing.T) {
	t.Parallel()
	j, _ := meetInFolder(t, [2]uintptr{container, container}, forceCMA...)
	requireNamed(t, trySend(j[0], j[1], fresh(large, false)), forcedCMA, "PID namespace")
}

// The container has no /dev, no /sys and no network interface that is up.
func TestAbsentHardwareIsSilent(t *testing.T) {
	t.Parallel()
	j, _ := meetInFolder(t, [2]uintptr{container, container})
	for _, p := range j {
		p.seccomp(failing(unix.ENOSYS, unix.SYS_IO_URING_SETUP))
		require.Contains(t, ask[string](p, "Rank.Info", []string{}), "vader")
	}
	j.exercise()
	j.do("Rank.Close", nil)
}

func TestCommandPrintsNothingOnStderr(t *testing.T) {
	t.Parallel()
	_, err := exec.LookPath("go")
	suite.Need(t, "the go command", err)
	gomca, hello := testprogram.Build(t, testprogram.Gomca), testprogram.Build(t, "github.com/gomca/gomca/docs/examples/hello")
	for _, args := range [][]string{{"info"}, {"info", "--json"}, {"run", "-n", "2", hello}} {
		var stderr strings.Builder
		cmd := exec.CommandContext(t.Context(), gomca, args...)
		cmd.Env, cmd.Stderr = []string{"HOME=" + t.TempDir(), "TMPDIR=" + os.TempDir()}, &stderr
		out, err := cmd.Output()
		require.Empty(t, stderr.String(), "gomca %s", args)
		require.NoError(t, err)
		require.NotEmpty(t, out)
	}
}
