// Package reexec starts the running executable again, as a test's other process.
package reexec

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// Command returns this executable with the given arguments, behind the words of
// GOMCATEST_EXEC. Its Env is set, so that callers can append to it.
func Command(args ...string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	argv := slices.Concat(strings.Fields(os.Getenv("GOMCATEST_EXEC")), []string{self}, args)
	cmd := exec.Command(argv[0], argv[1:]...)
	// The race detector would otherwise hold every exit up for a second.
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	return cmd, nil
}

// RunFlag returns the argument that narrows a test binary to the test or subtest
// with the given full name.
func RunFlag(test string) string {
	levels := strings.Split(test, "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	return "-test.run=" + strings.Join(levels, "/")
}
