package pooltest_test

import (
	"context"
	"fmt"
	"testing"

	_ "github.com/gomca/gomca/components/pool/shared"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/pooltest"
)

func ExampleRun() {
	// In a component's tests this is func TestConformance(t *testing.T).
	_ = func(t *testing.T) {
		pooltest.Run(t, "shared", params.With("pool_shared_size_limit", "64MiB"))
	}
}

// Check needs no go test, so a program can prove a component where it will run.
func ExampleCheck() {
	fmt.Println(pooltest.Check(context.Background(), "shared", nil))
	// Output: <nil>
}
