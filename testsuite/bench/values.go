package main

import "github.com/gomca/gomca/testsuite/bench/internal/protocol"

// valueCases lists the ping-pong of a small struct, which is the same at any size.
func valueCases([]int) []benchCase {
	return []benchCase{{Name: "pingpong/struct", Workload: protocol.Workload{Op: protocol.Struct, Size: 1, Window: 1}, units: 2}}
}
