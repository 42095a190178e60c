package suite

import (
	"bytes"
	"runtime"
)

// Dialling reports whether a goroutine of this process is at either end of a handshake
// between ranks. When two ranks dial each other at once, the dial that loses keeps its
// descriptors and mappings for a moment after Init has returned.
func Dialling() bool {
	stacks := make([]byte, 1<<20)
	stacks = stacks[:runtime.Stack(stacks, true)]
	for _, frame := range []string{"dialLocked", ".greet(", "(*Mesh).accept.func"} {
		if bytes.Contains(stacks, []byte(frame)) {
			return true
		}
	}
	return false
}
