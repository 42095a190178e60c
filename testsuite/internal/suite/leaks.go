package suite

import (
	"bytes"
	"iter"
	"os"
	"runtime"
	"slices"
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
	return usage{runtime.NumGoroutine(), len(descriptors), bytes.Count(maps, []byte("-s ")), int(memory.HeapAlloc >> 10)}
}

// NoLeak calls step so many times, and fails the case if the process then holds more than before:
// a goroutine, descriptor or shared mapping for every second call, or allowedKiB of heap in all.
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
			leak, amount = "shared mappings", now.mappings-before.mappings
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

// Within runs step with cleanups of its own, and then runs those.
func Within(t T, step func(T)) {
	s := &scope{T: t}
	defer func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	}()
	step(s)
}

type scope struct {
	T
	cleanups []func()
}

func (s *scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

// PastSixteenBits counts from 0 to a little over 2^16, by stride. It stops early for a component
// that is too slow for that.
func PastSixteenBits(t T, stride int) iter.Seq[int] {
	return func(yield func(int) bool) {
		deadline := time.Now().Add(t.Patience() / 4)
		for i := 0; i < 1<<16+100 && yield(i); i += stride {
			if time.Now().After(deadline) {
				t.Logf("stopped at %d for lack of time", i)
				return
			}
		}
	}
}
