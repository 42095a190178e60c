package confined

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/testsuite/internal/suite"
)

var (
	cmaCalls = []uint32{unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV}
	denials  = []unix.Errno{unix.EPERM, unix.ENOSYS, unix.EACCES}
	forceCMA = []string{"single_copy_mechanism", "cma"}
)

const forcedCMA = "single_copy_mechanism is cma"

// needCMA makes sure that a job's ranks can use cma on each other, so that a test
// which takes it away proves something.
func needCMA(t *testing.T, j job) {
	t.Helper()
	for rank, from := range j {
		if paths := accessPaths(from, j[1-rank], false); paths != both("cma") {
			suite.Need(t, "cma between two children", fmt.Errorf("the copy paths are %q", paths))
		}
	}
}

func onDenials(t *testing.T, test func(*testing.T, unix.Errno)) {
	t.Parallel()
	for _, errno := range denials {
		t.Run(unix.ErrnoName(errno), func(t *testing.T) { test(t, errno) })
	}
}

func TestDeniedCMAFallsBackSilently(t *testing.T) {
	onDenials(t, func(t *testing.T, errno unix.Errno) {
		j := newJob(t, cell{})
		j.init()
		needCMA(t, j)
		// First one rank is denied it, and then both are.
		for denied, from := range j {
			j.do("Rank.Close", nil)
			from.seccomp(failing(errno, cmaCalls...))
			j.init()
			j.exercise()
			to := j[1-denied]
			require.Equal(t, both("pipeline"), accessPaths(from, to, false))
			require.Equal(t, "pipeline", sendStopped(to, from, false))
			if denied == 0 {
				require.Equal(t, both("cma"), accessPaths(to, from, false), "the other rank keeps it")
			}
		}
	})
}

func TestCMADeniedAfterUseFallsBackSilently(t *testing.T) {
	onDenials(t, func(t *testing.T, errno unix.Errno) {
		// Each kind of call gets to be the first to meet the filter.
		for _, first := range []string{"Recv", "Put", "Get"} {
			j := newJob(t, cell{})
			j.init()
			needCMA(t, j)
			require.Equal(t, "cma", sendStopped(j[1], j[0], true))
			held, _ := access(j[0], j[1], j[1].expose(fresh(large, false)))
			j[0].seccomp(failing(errno, cmaCalls...))
			switch first {
			case "Recv":
				require.Equal(t, "pipeline", sendStopped(j[1], j[0], false))
			case "Get":
				j[0].do("Rank.Get", held)
			}
			_, paths := access(j[0], j[1], held)
			require.Equal(t, both("pipeline"), paths)
		}
	})
}

func TestCMADeniedForWritingAlone(t *testing.T) {
	onDenials(t, func(t *testing.T, errno unix.Errno) {
		j := newJob(t, cell{})
		j.init()
		needCMA(t, j)
		j[0].seccomp(failing(errno, unix.SYS_PROCESS_VM_WRITEV))
		require.Equal(t, "pipeline", accessPaths(j[0], j[1], false)[0])
		require.Equal(t, "cma", sendStopped(j[1], j[0], true), "reading still works")

		j.do("Rank.Close", nil)
		j.init(forceCMA...)
		err := j[0].try("Rank.Put", j[1].expose(fresh(large, false)))
		require.ErrorContains(t, err, forcedCMA)
		require.ErrorContains(t, err, "process_vm_writev fails: "+errno.Error())
	})
}

func TestPeerThatBecomesUndumpableIsReachedByFrames(t *testing.T) {
	t.Parallel()
	j := newJob(t, unprivileged(user))
	j.init()
	needCMA(t, j)
	j[1].do("Jail.Undumpable", nil)
	require.Equal(t, both("pipeline"), accessPaths(j[0], j[1], false))
	j.exercise()
}

func TestInfoSaysWhyCMAIsNotUsed(t *testing.T) {
	onDenials(t, func(t *testing.T, errno unix.Errno) {
		p := start(t, cell{})
		why := "cma is not used: process_vm_readv fails: " + errno.Error()
		if before := ask[string](p, "Rank.Info", []string{}); strings.Contains(before, "cma is not used") {
			suite.Need(t, "cma", errors.New("gomca info says that it is not used"))
		}
		p.seccomp(failing(errno, cmaCalls...))
		require.Contains(t, ask[string](p, "Rank.Info", []string{}), why)
	})
}

func TestForcedCMAThatIsDeniedFailsInitOnBothRanks(t *testing.T) {
	onDenials(t, func(t *testing.T, errno unix.Errno) {
		for denied := range 2 {
			j := newJob(t, cell{})
			j.init()
			needCMA(t, j)
			j.do("Rank.Close", nil)
			j[denied].seccomp(failing(errno, cmaCalls...))
			requireNamed(t, j.tryInit(forceCMA...), forcedCMA, errno.Error())
		}
	})
}

func TestForcedCMAThatIsDeniedLaterFailsBothEndsOfACall(t *testing.T) {
	onDenials(t, func(t *testing.T, errno unix.Errno) {
		j := newJob(t, cell{})
		suite.Need(t, "cma", j.tryInit(forceCMA...)[0])
		needCMA(t, j)
		j[0].seccomp(failing(errno, cmaCalls...))
		requireNamed(t, trySend(j[1], j[0], fresh(large, false)), forcedCMA, errno.Error())
		window := j[1].expose(fresh(large, false))
		requireNamed(t, [2]error{j[0].try("Rank.Put", window), j[0].try("Rank.Get", window)}, forcedCMA, errno.Error())
		require.Equal(t, "eager", send(j[1], j[0], fresh(100, false)), "the connection lives")
		require.Equal(t, "cma", send(j[0], j[1], fresh(large, false)))
	})
}

// Some filters kill, as systemd's does by default. Ruling cma out must be enough.
func TestAttachAloneNeverCallsCMA(t *testing.T) {
	t.Parallel()
	j := newJob(t, cell{})
	for _, p := range j {
		p.seccomp(Filter{cmaCalls, unix.SECCOMP_RET_KILL_PROCESS})
	}
	attachAlone := []string{"single_copy_mechanism", "attach"}
	j.init(attachAlone...)
	j.exercise()
	require.Equal(t, "pipeline", sendStopped(j[0], j[1], false))
	require.Contains(t, ask[string](j[0], "Rank.Info", attachAlone), "vader")
}

func TestDeniedMemfdFallsBackOnTCP(t *testing.T) {
	t.Parallel()
	j := newJob(t, cell{})
	j[0].seccomp(failing(unix.ENOSYS, unix.SYS_MEMFD_CREATE))
	require.Contains(t, ask[string](j[0], "Rank.Info", []string{}), "memfd_create: "+unix.ENOSYS.Error())
	j.init()
	send(j[0], j[1], fresh(large, true))
	accessPaths(j[1], j[0], true)
	require.Equal(t, "tcp", j[1].route().Transport)
}
