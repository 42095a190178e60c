package suite

import (
	"fmt"
	"path"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strings"
)

// goroutineStacks returns each distinct stack with its labels, the most common first.
func goroutineStacks() []string {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1)
	return strings.Split(profile.String(), "\n\n")
}

var profileFrame = regexp.MustCompile(`(?m)^#\t0x\w+\t(\S+)\+0x\w+\t+(\S+)$`)

// tidyStack gives a short line for each function.
func tidyStack(stack string) (text string) {
	for _, frame := range profileFrame.FindAllStringSubmatch(stack, -1) {
		text += fmt.Sprintf("\n    %s  %s", path.Base(frame[1]), path.Base(frame[2]))
	}
	return text
}

// describePanic is called by the deferred function that has recovered.
func describePanic(cause any) string {
	const maxFrames = 5
	text := fmt.Sprint("panic: ", cause)
	var pcs [16]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(3, pcs[:])])
	for shown, more := 0, true; more && shown < maxFrames; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if !strings.HasPrefix(frame.Function, "runtime.") {
			text += fmt.Sprintf("\n    %s  %s:%d", path.Base(frame.Function), path.Base(frame.File), frame.Line)
			shown++
		}
	}
	return text
}
