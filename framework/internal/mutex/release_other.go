//go:build !amd64 || race

package mutex

import "sync/atomic"

func release(word *atomic.Uint32) { word.Store(0) }
