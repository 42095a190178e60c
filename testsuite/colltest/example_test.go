package colltest_test

import (
	"context"
	"fmt"
	"regexp"

	_ "github.com/gomca/gomca/components/coll/basic"
	"github.com/gomca/gomca/testsuite/colltest"
	"github.com/gomca/gomca/testsuite/conformance"
)

func ExampleCheck() {
	ctx := conformance.Only(context.Background(), regexp.MustCompile("Bcast"))
	err := colltest.Check(ctx, "basic", func(r conformance.Result) { fmt.Println(r.Name, "failed:", r.Failed) })
	fmt.Println(err)
	// Output:
	// BcastMatchesTheReference failed: false
	// <nil>
}
