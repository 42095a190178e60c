package main

import (
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// accessCases lists a handover of each size beside one of 4 KiB, then a Get of each size beside a copy.
func accessCases(sizes []int) []benchCase {
	var cases []benchCase
	for _, family := range []struct {
		op         protocol.Op
		peer       string
		targetSize int
		ratio      float64
	}{{protocol.Handover, "4KiB", 64 * mib, 2}, {protocol.Get, "copy", mib, 1.2}} {
		for _, size := range sizes {
			c := benchCase{
				Name:     string(family.op) + "/" + formatSize(size),
				Workload: protocol.Workload{Op: family.op, Size: size, Window: 1, Alloc: true},
				units:    1,
				only:     []string{"gomca", family.peer},
			}
			if size == family.targetSize {
				c.targets = []target{atMost(family.ratio, family.peer)}
			}
			cases = append(cases, c)
		}
	}
	return cases
}
