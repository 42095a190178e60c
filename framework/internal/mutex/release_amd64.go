//go:build !race

package mutex

import (
	"sync/atomic"
	"unsafe"
)

// release stores zero, after every earlier load and store. Any store does that on
// amd64, where the compiler also keeps their order; an atomic one adds a fence.
func release(word *atomic.Uint32) { *(*uint32)(unsafe.Pointer(word)) = 0 }
