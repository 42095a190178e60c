package confined

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Collectives names the coll component that serves Allreduce.
func (r *Rank) Collectives(_ None, name *string) error {
	return r.with(func(context.Context) error {
		*name = r.comm.Stats().Collectives["Allreduce"]
		return nil
	})
}

func TestCollectivesShareMemoryOnlyWhereRanksCan(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		namespaces [2]uintptr
		want       string
	}{
		"together":   {want: "sm"},
		"pid":        {[2]uintptr{unix.CLONE_NEWPID, unix.CLONE_NEWPID}, "tuned"},
		"containers": {[2]uintptr{container, container}, "tuned"},
	} {
		t.Run(name, func(t *testing.T) {
			j, _ := meetInFolder(t, c.namespaces)
			for range 17 {
				j.do("Rank.Barrier", nil)
			}
			for _, p := range j {
				require.Equal(t, c.want, ask[string](p, "Rank.Collectives", nil))
			}
		})
	}
}
