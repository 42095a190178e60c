package suite

import (
	"bytes"
	"fmt"
	"iter"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"
)

// A resource is something that can leak, named as a failure reports it.
type resource string

const (
	goroutines      resource = "goroutines"
	descriptors     resource = "descriptors"
	sharedMappings  resource = "shared mappings"
	heapKiB         resource = "KiB of heap"
	privateMappings resource = "KiB of private mappings"
)

// usage is what the process holds. Without /proc, some of it counts as 0.
func usage() map[resource]int {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	open, _ := os.ReadDir("/proc/self/fd")
	maps, _ := os.ReadFile("/proc/self/maps")
	var dataKiB int
	status, _ := os.ReadFile("/proc/self/status")
	if _, rest, ok := strings.Cut(string(status), "VmData:"); ok && !Instrumented() {
		_, _ = fmt.Sscan(rest, &dataKiB)
		dataKiB -= int(memory.Sys >> 10)
	}
	return map[resource]int{
		goroutines: runtime.NumGoroutine(), descriptors: len(open), sharedMappings: bytes.Count(maps, []byte("-s ")),
		heapKiB: int(memory.HeapAlloc >> 10), privateMappings: dataKiB,
	}
}

// NoLeak calls step so many times, and fails the case if the process then holds more than before:
// a goroutine, descriptor or shared mapping for every second call, 32 KiB of other mappings for each, or
// allowedKiB of heap in all. Growth counts only if it goes on over twice and four times as many calls,
// since caches fill at first and other tests may be running.
func NoLeak(t T, what string, times, allowedKiB int, step func()) {
	t.Helper()
	kinds := []resource{goroutines, descriptors, sharedMappings, heapKiB, privateMappings}
	allowed := map[resource]int{goroutines: times / 2, descriptors: times / 2, sharedMappings: times / 2, heapKiB: allowedKiB, privateMappings: 32 * times}
	step() // the first may set up what all share
	var before, after map[resource]int
	for round := 0; round < 3 && len(kinds) > 0; round++ {
		before = usage()
		for range times << round {
			step()
		}
		// Goroutines that have been told to stop may need a moment.
		for try := 0; try <= 2*round && len(kinds) > 0; try++ {
			time.Sleep(time.Duration(try) * t.Patience() / 200)
			after = usage()
			kinds = slices.DeleteFunc(kinds, func(kind resource) bool { return after[kind]-before[kind] <= allowed[kind]<<round })
		}
	}
	if len(kinds) == 0 {
		return
	}
	var where string
	if kinds[0] == goroutines {
		where = "; most are in" + tidyStack(goroutineStacks()[0])
	}
	t.Fatalf("%d rounds of %s leak %d %s%s", times<<2, what, after[kinds[0]]-before[kinds[0]], kinds[0], where)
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
