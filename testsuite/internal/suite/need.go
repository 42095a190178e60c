package suite

import (
	"os"
	"testing"
)

// Need skips the test for want of something, or fails it under CI_REQUIRE_ALL.
func Need(t *testing.T, what string, absence error) {
	t.Helper()
	if absence == nil {
		return
	}
	if os.Getenv("CI_REQUIRE_ALL") != "" {
		t.Fatalf("needs %s: %v", what, absence)
	}
	t.Skipf("needs %s: %v", what, absence)
}
