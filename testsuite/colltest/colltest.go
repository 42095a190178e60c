// Package colltest checks that a coll component keeps the contract of each call that it
// supplies. Register the component, then make one call:
//
//	func TestConformance(t *testing.T) { colltest.Run(t, "mine") }
//
// The ranks are goroutines on a simulated network, in which every send waits for its
// receive. Each call is compared with a serial reference, at 1 to 9 ranks and on one or
// several hosts, with empty, uneven and long blocks, with buffers that are the same, and with
// an operator that does not commute. A case is skipped if the component does not supply its
// call. Parameters come from the options alone, never from files or the environment.
//
// A component that has modules gets one before each call, and has further cases. It must open
// somewhere, and its reductions must keep the bits that they have without it. The others make
// series of calls on one module, with ranks that come late, with mismatched and invalid
// arguments, with operators that are yet to be identified, and with shared memory refused.
package colltest

import (
	"context"
	"strconv"
	"testing"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// Run runs every case, as a subtest of t, on the component registered as name.
func Run(t *testing.T, name string, opts ...params.Option) {
	t.Helper()
	supplier, err := open(name, opts)
	if err != nil {
		t.Fatal(err)
	}
	suite.Test(t, cases(supplier))
}

// Check runs the same cases as [Run] outside go test. Package conformance describes its result.
func Check(ctx context.Context, name string, report func(conformance.Result), opts ...params.Option) error {
	supplier, err := open(name, opts)
	if err != nil {
		return err
	}
	return suite.Check(ctx, cases(supplier), report)
}

func open(name string, opts []params.Option) (coll.Supplier, error) {
	// The simulated ranks draw on one budget of shared memory, which must not be what limits them.
	defaults := []params.Option{params.Isolated(), params.With("coll_shared_limit", strconv.Itoa(1<<40))}
	set, err := params.Load(append(defaults, opts...)...)
	if err != nil {
		return coll.Supplier{}, err
	}
	return coll.OpenComponent(set, name)
}

func cases(supplier coll.Supplier) (all []suite.Case) {
	for kind := range coll.Kind(coll.Supplied) {
		all = append(all, suite.Case{Name: kind.String() + "MatchesTheReference", Run: func(t suite.T) {
			if !supplies(supplier, kind) {
				t.Skipf("the component does not supply %v", kind)
			}
			matchesReference(t, supplier, kind)
		}})
	}
	if supplier.HasModules() {
		all = append(all, moduleCases(supplier)...)
	}
	return append(all,
		suite.Case{Name: "ReductionsGiveTheSameBitsEverywhere", Run: func(t suite.T) { sameBits(t, supplier) }},
		suite.Case{Name: "InlineIsEqualOnAllRanks", Run: func(t suite.T) { equalInline(t, supplier) }})
}
