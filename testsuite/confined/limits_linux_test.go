package confined

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestDevShmDoesNotMatter(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]uintptr{"full": 0, "read-only": unix.MS_RDONLY} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t, cell{namespaces: unix.CLONE_NEWNS})
			j.do("Jail.ShrinkShm", flags)
			j.init()
			j.exercise()
		})
	}
}

func TestMemlockLimitDoesNotMatter(t *testing.T) {
	t.Parallel()
	for _, limit := range []uint64{64 * kib, 0} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			j := newJob(t, unprivileged(user))
			j.do("Jail.Limit", Limit{unix.RLIMIT_MEMLOCK, limit})
			require.Error(t, j[0].try("Jail.Lock", large), "the limit is in force")
			j.init()
			j.exercise()
		})
	}
}

// A memfd is a file, so RLIMIT_FSIZE bounds every segment.
func TestFileSizeLimitIsNamedOnBothRanks(t *testing.T) {
	t.Parallel()
	for limited := range 2 {
		j := newJob(t, cell{})
		for _, limit := range []uint64{0, 4 * kib, mib} {
			j[limited].do("Jail.Limit", Limit{unix.RLIMIT_FSIZE, limit})
			requireNamed(t, j.tryInit("transport", "vader"), "RLIMIT_FSIZE")
		}
		j[limited].do("Jail.Limit", Limit{unix.RLIMIT_FSIZE, 4 * mib})
		j.init()
		j.exercise()
		require.ErrorContains(t, j[limited].try("Rank.Expose", fresh(5*mib, true)), "RLIMIT_FSIZE")
	}
}

func TestFileSizeLimitBelowAPairsSegmentIsNamedOnBothRanks(t *testing.T) {
	t.Parallel()
	j := newJob(t, cell{})
	j.do("Jail.Limit", Limit{unix.RLIMIT_FSIZE, 4 * mib})
	j.init("transport", "vader", "transport_vader_fbox_size", "4m")
	requireNamed(t, trySend(j[0], j[1], fresh(100, false)), "RLIMIT_FSIZE")
}

func TestAddressSpaceLimitCostsOnlyTheMapping(t *testing.T) {
	t.Parallel()
	const room, huge = 2 << 30, 8 << 30
	j := newJob(t, cell{})
	j[0].do("Jail.LimitGrowth", room)
	j.init("pool_shared_size_limit", "16g")
	j.exercise()
	require.ErrorContains(t, j[0].try("Rank.Expose", fresh(huge, true)), "RLIMIT_AS")
	l, paths := access(j[0], j[1], j[1].expose(fresh(huge, true)))
	require.Equal(t, both("pipeline"), paths)
	require.ErrorContains(t, j[0].try("Rank.Attach", l), "RLIMIT_AS")
}
