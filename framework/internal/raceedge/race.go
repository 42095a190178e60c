//go:build race

package raceedge

import "sync/atomic"

var edge atomic.Uint32

// Release comes before the store that publishes.
func Release() { edge.Add(1) }

// Acquire comes after the load that finds it.
func Acquire() { edge.Load() }

// Fence comes between a store to mapped memory and a load that must not overtake it. Its word
// is its own, so that it hides no race.
func Fence() { new(atomic.Uint32).Add(1) }
