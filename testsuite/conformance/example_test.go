package conformance_test

import (
	"context"
	"fmt"
	"regexp"

	_ "github.com/gomca/gomca/components/cache/vb"
	"github.com/gomca/gomca/testsuite/cachetest"
	"github.com/gomca/gomca/testsuite/conformance"
)

func Example() {
	ctx := conformance.Only(context.Background(), regexp.MustCompile("^Delete[NL]"))
	err := cachetest.Check(ctx, "vb", func(r conformance.Result) {
		fmt.Println(r.Name, "failed:", r.Failed)
	})
	fmt.Println(err)
	// Output:
	// DeleteNeedsTheSameRangeAndID failed: false
	// DeleteLeavesOverlappingEntries failed: false
	// <nil>
}
