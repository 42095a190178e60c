package main

import (
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// accessCases lists a handover of each size beside one of 4 KiB, then a Get of each size beside a copy.
func accessCases(sizes []int) []benchCase {
	var cases []benchCase
	for _, family := range []struct {
		op   protocol.Op
		peer string
	}{{protocol.Handover, "4KiB"}, {protocol.Get, "copy"}} {
		for _, size := range sizes {
			c := benchCase{
				Name:     string(family.op) + "/" + formatSize(size),
				Workload: protocol.Workload{Op: family.op, Size: size, Window: 1, Alloc: true},
				units:    1,
				only:     []string{"gomca", family.peer},
			}
			cases = append(cases, c)
		}
	}
	return cases
}
