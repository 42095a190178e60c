// Package singlecopytest checks that a single-copy mechanism keeps the contracts of package
// singlecopy. Register the component, then make one call:
//
//	func TestConformance(t *testing.T) { singlecopytest.Run(t, "mine") }
//
// Each case copies to and from a second process: the test binary started again, narrowed to the
// calling test. There Run does not return, so the test's name must be the same each time. A case
// is skipped only if it needs an ability that the component does not declare. Parameters come
// from the options alone, and hold in both processes.
package singlecopytest

import (
	"context"
	"os"
	"testing"

	"github.com/gomca/gomca/framework/singlecopy"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/internal/puppet"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// Run checks the registered component with the given name, in a subtest for each behaviour.
func Run(t *testing.T, name string, opts ...params.Option) {
	t.Helper()
	if becomePuppet() {
		return
	}
	s, err := newSubject(name, opts)
	if err != nil {
		t.Fatal(err)
	}
	suite.Test(t, s.cases(puppet.TestArgs(t.Name())))
}

// Check runs the same cases as [Run] outside go test, and calls report, unless it is nil, as each
// ends. The error matches [conformance.ErrFailed] if a case failed or ctx ended; any other means
// that no case could be run.
//
// The second process is this executable with the same arguments. There the first call of Check
// or [ServePeer] does not return.
func Check(ctx context.Context, name string, report func(conformance.Result), opts ...params.Option) error {
	ServePeer()
	s, err := newSubject(name, opts)
	if err != nil {
		return err
	}
	return suite.Check(ctx, s.cases(os.Args[1:]), report)
}

// ServePeer returns at once, except in a process that [Check] has started as the second one.
// There it serves the case and exits.
func ServePeer() {
	if becomePuppet() {
		os.Exit(1)
	}
}

// A subject is the component under test. It travels to the second process as JSON.
type subject struct {
	Name   string
	Params map[string]string
}

func newSubject(name string, opts []params.Option) (subject, error) {
	set, err := suite.LoadParams(opts, nil)
	if err != nil {
		return subject{}, err
	}
	_, err = singlecopy.Lookup(set, name)
	return subject{name, conformance.Settings(set)}, err
}

// A behaviour is a case before it is bound to a component.
type behaviour struct {
	name  string
	check func(*fixture)
	needs registry.Ability
}

func (s subject) cases(puppetArgs []string) (all []suite.Case) {
	for _, b := range behaviours {
		all = append(all, suite.Case{Name: b.name, Run: func(t suite.T) {
			f := &fixture{T: t, subject: s, puppetArgs: puppetArgs}
			f.component = f.open().component
			if b.needs != "" && !f.component.Can(b.needs) {
				t.Skipf("singlecopy %s does not declare the ability %q", s.Name, b.needs)
			}
			b.check(f)
		}})
	}
	return all
}
