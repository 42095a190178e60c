package main

import (
	"fmt"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// gridCases lists a halo exchange for each dimension in which two ranks can lie side by side.
// A size is the number of cells along the edge of each rank's block.
func gridCases(sizes []int) (cases []benchCase) {
	for _, side := range sizes {
		for dim, ranks := range []string{"2x1x1", "1x2x1", "1x1x2"} {
			cases = append(cases, benchCase{
				Name:     fmt.Sprintf("%s/%dcubed/%s", protocol.Halo, side, ranks),
				Workload: protocol.Workload{Op: protocol.Halo, Size: side, Window: dim + 1},
				units:    1,
			})
		}
	}
	return cases
}
