// Package registrartest checks that a registrar component keeps the contract of [pool.Registrar].
// Register the component, then make one call:
//
//	func TestConformance(t *testing.T) { registrartest.Run(t, "mine") }
//
// Linux counts each process's locked and pinned memory. The cases hold a registrar to those counts, so
// nothing else in the process may pin memory meanwhile. They are skipped if its work does not show there.
// Parameters come from the options alone.
package registrartest

import (
	"context"
	"testing"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/registrar"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// Run runs every case, as a subtest of t, on the component registered as name.
func Run(t *testing.T, name string, opts ...params.Option) {
	t.Helper()
	suite.Test(t, cases(name, opts))
}

// Check runs the same cases as [Run] outside go test, and calls report, unless it is nil, as each
// ends. The error matches [conformance.ErrFailed] if a case failed or ctx ended; any other means
// that no case could be run.
func Check(ctx context.Context, name string, report func(conformance.Result), opts ...params.Option) error {
	r, err := open(name, opts)
	if err != nil {
		return err
	}
	_ = registrar.Close(r) // every case checks Close
	return suite.Check(ctx, cases(name, opts), report)
}

func open(name string, opts []params.Option) (pool.Registrar, error) {
	set, err := suite.LoadParams(opts, nil)
	if err != nil {
		return nil, err
	}
	return registrar.Open(set, name)
}

func cases(name string, opts []params.Option) (all []suite.Case) {
	for _, b := range behaviours {
		all = append(all, suite.Case{Name: b.name, Run: func(t suite.T) {
			b.check(&fixture{t, func() (pool.Registrar, error) { return open(name, opts) }})
		}})
	}
	return all
}
