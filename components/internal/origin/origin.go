// Package origin tells the Go runtime's memory from any other.
package origin

import "runtime"

// A Kind says who manages a byte of memory. None is on a stack, because what is passed to
// [Of] escapes.
type Kind uint8

// The kinds of memory.
const (
	Foreign  Kind = iota // not a Go variable: a pool's mapping, constant data, or anyone else's
	GoHeap               // the collector may free it
	GoGlobal             // a global variable, which lasts as long as the process
)

// Of returns who manages the byte at p. It allocates.
//
// The runtime has no call for that question, so Of asks by way of AddCleanup. That panics on
// memory that is not Go's, and returns the zero Cleanup for memory that is never collected. A
// test pins this behaviour. Ask before calling weak.Make, which ends the process on foreign memory.
func Of(p *byte) (kind Kind) {
	defer func() {
		if failure := recover(); failure != nil {
			kind = Foreign
		}
	}()
	probe := runtime.AddCleanup(p, func(struct{}) {}, struct{}{})
	if probe == (runtime.Cleanup{}) {
		return GoGlobal
	}
	probe.Stop()
	runtime.KeepAlive(p)
	return GoHeap
}
