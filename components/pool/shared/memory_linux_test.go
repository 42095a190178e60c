package shared

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/pool"
)

func tree(files map[string]string) *systemFiles {
	root := fstest.MapFS{}
	for name, text := range files {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return &systemFiles{root: root}
}

func TestWithinCgroups(t *testing.T) {
	const memory, swap = 1000, 100
	for name, c := range map[string]struct {
		files map[string]string
		want  int
	}{
		"no groups": {nil, 1100},
		"an ancestor's limit": {map[string]string{
			"proc/self/cgroup":             "0::/a/b\n",
			"sys/fs/cgroup/a/b/memory.max": "max\n",
			"sys/fs/cgroup/a/memory.max":   "500\n",
		}, 600},
		"a container without swap": {map[string]string{
			"proc/self/cgroup":              "0::/\n",
			"sys/fs/cgroup/memory.max":      "500\n",
			"sys/fs/cgroup/memory.swap.max": "0\n",
		}, 500},
		"version 1": {map[string]string{
			"proc/self/cgroup":                                 "5:cpu:/x\n4:memory:/docker/1\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes":       "300\n",
			"sys/fs/cgroup/memory/memory.memsw.limit_in_bytes": "350\n",
		}, 350},
		"version 1 without a limit": {map[string]string{
			"proc/self/cgroup":                           "4:memory:/\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
		}, 1100},
	} {
		require.Equal(t, c.want, withinCgroups(tree(c.files), memory, swap), name)
	}
}

// Without a descriptor a container's limit cannot be read, and the pool must not go on as if there were none.
func TestAnAllocWithoutDescriptorsSettlesNoLimit(t *testing.T) {
	d := closing(t, newDriver(0))
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
	_, err := d.Alloc(1, 0)
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
	require.ErrorIs(t, err, pool.ErrNoResources)
	require.ErrorContains(t, err, "RLIMIT_NOFILE")
	require.Zero(t, d.limit)

	mustAlloc(t, d, 1)
	require.Positive(t, d.limit)
}

func FuzzWithinCgroups(f *testing.F) {
	f.Add("0::/a\n", "500\n")
	f.Add("0::../..\n1:memory:", "-1")
	f.Fuzz(func(t *testing.T, groups, limit string) {
		got := withinCgroups(tree(map[string]string{"proc/self/cgroup": groups, "sys/fs/cgroup/memory.max": limit}), 1000, 100)
		require.True(t, 100 <= got && got <= 1100, "got %d", got)
	})
}
