package grid

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestChosenDimsAreNearlyEqual(t *testing.T) {
	for _, c := range []struct {
		ranks      int
		dims, want []int
	}{
		{7, []int{0, 0}, []int{7, 1}},
		{72, []int{0, 0}, []int{9, 8}},
		{16, []int{0, 0, 0}, []int{4, 2, 2}},
		{360, []int{0, 0, 0}, []int{9, 8, 5}},
		{24, []int{0, 2, 0}, []int{4, 2, 3}},
		{6, []int{2, 3}, []int{2, 3}},
	} {
		got, err := chooseDims(c.dims, c.ranks)
		require.NoError(t, err)
		require.Equal(t, c.want, got)
	}
}
