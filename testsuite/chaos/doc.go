// Package chaos tests package comm while ranks are killed, stopped, resumed and
// closed, calls are cancelled, windows close under copies and descriptors run out.
// It has only tests, and they need Linux.
//
// A run is a series of jobs of eight processes. Each job draws its transports and
// limits from its seed, and its ranks mix messages, one-sided access, collective
// calls, Start, Revoke, Agree and Shrink while most of them are killed. In most jobs
// the collective calls have changed over to shared memory by then, where the
// transports allow it.
//
// Ranks log every send and receive on a board of shared memory, which outlives
// them. A rank checks its own bytes and errors as it goes, and its descriptors,
// mappings and goroutines after Close. When the job has ended, the test compares
// the logs for messages that were lost, repeated or reordered. Cancelled calls and
// deaths excuse no change of order.
//
//	go test ./testsuite/chaos                                     # a few seconds
//	go test ./testsuite/chaos -v -timeout 0 -chaos.kills 1000 -chaos.seed 7
//	go test ./testsuite/chaos -v -timeout 0 -chaos.time 10m
//
// A seed fixes what the ranks try and the order of the faults, but not how the
// kernel schedules them. So the command that a failure prints runs its job many
// times.
package chaos
