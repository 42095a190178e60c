package suite

import (
	"bytes"
	"runtime"
)

// handshakeFrames are in the stacks of a dial, of a transport's handshake, and of the wait for a hello.
var handshakeFrames = []string{"(*Link).connect.func", ").greet(", "(*Mesh).accept.func"}

// Dialling reports whether a goroutine of this process is at either end of a handshake
// between ranks. When two ranks dial each other at once, the dial that loses keeps its
// descriptors and mappings for a moment after Init has returned.
func Dialling() bool {
	stacks := make([]byte, 1<<20)
	stacks = stacks[:runtime.Stack(stacks, true)]
	for _, frame := range handshakeFrames {
		if bytes.Contains(stacks, []byte(frame)) {
			return true
		}
	}
	return false
}
