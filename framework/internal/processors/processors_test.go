package processors

import (
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/sysfile"
)

func TestAJobIsCrowdedWhereRanksOutnumberTheirProcessors(t *testing.T) {
	on := func(kernel string, masks ...byte) (ranks [][]byte) {
		for _, mask := range masks {
			ranks = append(ranks, append([]byte(kernel+"-kernel"), mask))
		}
		return ranks
	}
	for name, c := range map[string]struct {
		ranks      [][]byte
		neighbours int
		sharers    int
	}{
		"a core each, unbound":  {on("a", 3, 3), 2, 0},
		"a core each, bound":    {on("a", 1, 2), 2, 0},
		"three on two":          {on("a", 3, 3, 3), 3, 1},
		"four on two":           {on("a", 3, 3, 3, 3), 4, 1},
		"five on two":           {on("a", 3, 3, 3, 3, 3), 5, 2},
		"two bound to one":      {on("a", 1, 1, 6), 3, 1},
		"others bound to one":   {on("a", 1, 2, 2), 3, 0},
		"the rest on elsewhere": {slices.Concat(on("a", 3, 3), on("b", 3, 3), [][]byte{nil}), 2, 0},
	} {
		neighbours, sharers := Compare(c.ranks, 0)
		require.Equal(t, []int{c.neighbours, c.sharers}, []int{neighbours, sharers}, name)
	}
	ranks := slices.Repeat([][]byte{Describe("a")}, runtime.NumCPU()+1)
	_, full := Compare(ranks[1:], 0)
	_, overfull := Compare(ranks, 0)
	require.Equal(t, []int{0, 1}, []int{full, overfull})
}

func cgroups(t testing.TB) string {
	root := t.TempDir()
	for name, text := range map[string]string{
		"cpu.max": "400000 100000\n", "pod/cpu.max": "150000 100000\n", "pod/rank/cpu.max": "max 100000\n",
		"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n", "cpu/old/cpu.cfs_quota_us": "50000\n", "cpu/old/cpu.cfs_period_us": "100000\n",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o600))
	}
	return root
}

func TestTheLeastQuotaOnTheWayToTheRootCounts(t *testing.T) {
	root := cgroups(t)
	for groups, want := range map[string]float64{
		"0::/pod/rank\n": 1.5, "0::/not/mounted/here\n": 4, "5:cpuset:/pod\n4:cpu,cpuacct:/old\n": 0.5, "": math.Inf(1),
	} {
		require.Equal(t, want, quotaOf(new(sysfile.Reader), groups, root), groups)
	}
}

func FuzzQuota(f *testing.F) {
	root := cgroups(f)
	f.Add("0::/pod/../x:y\n1:cpu:\n", "1 2")
	f.Fuzz(func(t *testing.T, groups, text string) {
		require.Positive(t, min(quotaOf(new(sysfile.Reader), groups, root), ratio(text)))
	})
}
