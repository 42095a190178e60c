package verbsdecl

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSpeedCountsLanes(t *testing.T) {
	const edr, hdr, four, two = 32, 64, 2, 16
	require.Equal(t, []int{100_000, 100_000, 200_000}, []int{Speed(edr, four), Speed(hdr, two), Speed(hdr, four)})
}
