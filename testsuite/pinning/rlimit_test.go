//go:build linux

package pinning

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

const (
	childVariable = "PINNING_TEST_CHILD"
	smallLimit    = 64 << 10
)

// inChild runs a top-level test's body in a process of its own, as a user other
// than root.
func inChild(t *testing.T, body func()) {
	if os.Getenv(childVariable) != "" {
		if os.Geteuid() == 0 {
			// io_uring counts by user, so take one that nothing else runs as. The
			// saved ID lets the test binary write its coverage data afterwards.
			uid := 60000 + os.Getpid()%4000
			suite.Need(t, "another user", syscall.Setresuid(uid, uid, 0))
			defer func() { require.NoError(t, syscall.Setresuid(0, 0, 0)) }()
		}
		body()
		return
	}
	self, err := os.Executable()
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, self, "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childVariable+"=1", "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	if strings.Contains(string(out), "--- SKIP") {
		t.Skipf("%s", out)
	}
	require.Contains(t, string(out), "--- PASS: "+t.Name())
}

func limitMemlock(t *testing.T, bytes uint64) {
	t.Helper()
	suite.Need(t, "to set RLIMIT_MEMLOCK", unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: bytes, Max: bytes}))
}

func requireNamesLimit(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, pool.ErrNoResources)
	require.ErrorContains(t, err, "RLIMIT_MEMLOCK")
}

// sizeLimits makes the pool meet RLIMIT_MEMLOCK in both ways: as its own
// default limit, and as the kernel's refusal.
var sizeLimits = map[string][]string{
	"default":   {"pool_rdma_foreign", "manual"},
	"unlimited": {"pool_rdma_foreign", "manual", "size_limit", "0"},
}

// evictsOrNamesTheLimit puts 16 times smallLimit through a pool, then holds as
// much as it can. It returns the bytes that it held.
func evictsOrNamesTheLimit(t *testing.T, r pool.Registrar, settings []string) (held int) {
	mem := mapMemory(t, 16*smallLimit, readWrite)
	bufs := slices.Collect(slices.Chunk(mem, max(page, smallLimit/8)))
	p := openPool(t, r, settings...)
	for _, buf := range bufs {
		use(t, p, buf)
		require.LessOrEqual(t, pinned(t), smallLimit)
	}
	require.EqualValues(t, pinned(t), p.Stats().PinnedBytes)
	require.EqualValues(t, (len(mem)-pinned(t))/len(bufs[0]), p.Stats().Evicted)

	_, _, err := p.Alloc(2*smallLimit, 0, pool.ReadWrite, 0)
	requireNamesLimit(t, err)

	var last pool.Registration
	for _, buf := range bufs {
		reg, err := p.Register(buf, pool.ReadWrite, 0)
		if err != nil {
			requireNamesLimit(t, err)
			require.Equal(t, held, pinned(t))
			require.NoError(t, p.Deregister(last))
			use(t, p, buf)
			break
		}
		last, held = reg, held+len(buf)
	}
	require.NoError(t, p.Close())
	require.Zero(t, pinned(t))
	return held
}

func refusesEverything(t *testing.T, r pool.Registrar, settings []string) {
	p := openPool(t, r, settings...)
	_, _, err := p.Alloc(1, 0, pool.ReadWrite, 0)
	requireNamesLimit(t, err)
	_, err = p.Register(make([]byte, 1), pool.Read, pool.Bypass)
	requireNamesLimit(t, err)
	require.Zero(t, p.Stats().PinnedBytes)
	require.Zero(t, pinned(t))
}

func TestMlockUnder64KiB(t *testing.T) {
	inChild(t, func() {
		limitMemlock(t, smallLimit)
		for name, settings := range sizeLimits {
			t.Run(name, func(t *testing.T) {
				require.Equal(t, smallLimit, evictsOrNamesTheLimit(t, nil, settings))
			})
		}
	})
}

func TestMlockUnderZero(t *testing.T) {
	inChild(t, func() {
		limitMemlock(t, 0)
		for name, settings := range sizeLimits {
			t.Run(name, func(t *testing.T) { refusesEverything(t, nil, settings) })
		}
	})
}

// The kernel charges io_uring's buffers, and lately the rings too, to the user.
// Only root can pick a user whose other processes take none of the limit; anyone
// else can count on no more than the refusal.
func TestIOUringUnder64KiB(t *testing.T) {
	ownUser := os.Geteuid() == 0
	inChild(t, func() {
		d := openDevice(t, 1024)
		limitMemlock(t, smallLimit)
		for name, settings := range sizeLimits {
			t.Run(name, func(t *testing.T) {
				if ownUser && page <= smallLimit/8 {
					require.LessOrEqual(t, evictsOrNamesTheLimit(t, d.Registrar, settings), smallLimit)
				}
				_, _, err := openPool(t, d.Registrar, settings...).Alloc(2*smallLimit, 0, pool.ReadWrite, 0)
				requireNamesLimit(t, err)
				require.Zero(t, pinned(t))
			})
		}
	})
}

func TestIOUringUnderZero(t *testing.T) {
	inChild(t, func() {
		d := openDevice(t, 16)
		limitMemlock(t, 0)
		for name, settings := range sizeLimits {
			t.Run(name, func(t *testing.T) { refusesEverything(t, d.Registrar, settings) })
		}
	})
}
