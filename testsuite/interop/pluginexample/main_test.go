package main

import (
	"os"
	"testing"
)

// The host starts the test binary as its plugin.
func TestMain(m *testing.M) {
	if os.Getenv(socketVariable) != "" {
		main()
		return
	}
	m.Run()
}

func Example() {
	main()
	// Output:
	// SERVING
	// calls on the short cut: 1
}
