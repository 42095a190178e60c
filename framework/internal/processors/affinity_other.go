//go:build !linux

package processors

import "runtime"

func affinity() []byte { return maskOf(runtime.NumCPU(), func(int) bool { return true }) }
