package suite

import (
	"bytes"
	"os"
	"runtime"
	"time"
)

// usage is what the process holds. Without /proc it has no descriptors or mappings to count.
type usage struct{ goroutines, descriptors, mappings, heapKiB int }

func currentUsage() usage {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	descriptors, _ := os.ReadDir("/proc/self/fd")
	maps, _ := os.ReadFile("/proc/self/maps")
	return usage{runtime.NumGoroutine(), len(descriptors), bytes.Count(maps, []byte("\n")), int(memory.HeapAlloc >> 10)}
}

// NoLeak calls step so many times, and fails the case if the process then holds more than before:
// a goroutine, descriptor or mapping for every second call, or allowedKiB of heap in all.
func NoLeak(t T, what string, times, allowedKiB int, step func()) {
	t.Helper()
	step() // the first may set up what all share
	before := currentUsage()
	for range times {
		step()
	}
	// Goroutines that have been told to stop may need a moment.
	for deadline := time.Now().Add(time.Second); ; time.Sleep(10 * time.Millisecond) {
		now := currentUsage()
		var leak string
		var amount int
		switch {
		case now.goroutines-before.goroutines > times/2:
			leak, amount = "goroutines", now.goroutines-before.goroutines
		case now.descriptors-before.descriptors > times/2:
			leak, amount = "descriptors", now.descriptors-before.descriptors
		case now.mappings-before.mappings > times/2:
			leak, amount = "mappings", now.mappings-before.mappings
		case now.heapKiB-before.heapKiB > allowedKiB:
			leak, amount = "KiB of heap", now.heapKiB-before.heapKiB
		default:
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%d rounds of %s leak %d %s", times, what, amount, leak)
		}
	}
}

// Must ends the case if err is not nil. What names the step that returned it.
func Must(t T, what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}
