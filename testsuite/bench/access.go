package main

import "github.com/gomca/gomca/testsuite/bench/internal/protocol"

// accessCases lists accesses of a word beside MPI's, longer ones beside a copy, and a handover
// of each size beside one of 4 KiB.
func accessCases(sizes []int) (cases []benchCase) {
	add := func(op protocol.Op, size int, peers ...string) {
		cases = append(cases, benchCase{
			Name:     string(op) + "/" + formatSize(size),
			Workload: protocol.Workload{Op: op, Size: size, Window: 1, Alloc: true},
			units:    1,
			only:     append(peers, "gomca", "other"),
		})
	}
	add(protocol.FetchAdd, 8, "sm", "impi")
	for _, op := range []protocol.Op{protocol.Put, protocol.Get} {
		add(op, 8, "sm", "impi", "key")
		for _, size := range sizes {
			add(op, size, "copy")
		}
	}
	for _, size := range sizes {
		add(protocol.Handover, size, "4KiB")
	}
	return cases
}
