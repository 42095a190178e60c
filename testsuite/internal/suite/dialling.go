package suite

import (
	"bytes"
	"regexp"
	"runtime"
)

// handshakeFrames are in the stacks of a dial, of a transport's handshake, and of the wait for a hello.
var handshakeFrames = []string{"(*Link).connect.func", ").greet(", "(*Mesh).accept.func"}

// readyWorker matches a goroutine of a WaitGroup that waits only for a processor. It may be about to
// begin a handshake, or to pass one's connection on, and then has none of those frames.
var readyWorker = regexp.MustCompile(`(?m)^goroutine \d+ \[runnable.*\n(.+\n)*created by sync\.\(\*WaitGroup\)\.Go`)

// Dialling reports whether a goroutine of this process may be at either end of a handshake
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
	return readyWorker.Match(stacks)
}
