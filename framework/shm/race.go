//go:build race

package shm

import "sync/atomic"

// The race detector ignores mapped memory, so it cannot see that a ring orders
// its two ends. This word in Go memory restores the edge.
var raceEdge atomic.Uint32

func raceRelease() { raceEdge.Add(1) }

func raceAcquire() { raceEdge.Load() }
