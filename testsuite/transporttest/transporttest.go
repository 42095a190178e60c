// Package transporttest checks that a transport component keeps the contracts of
// package transport. A component's test registers it, by being in or importing
// its package, and makes one call:
//
//	func TestConformance(t *testing.T) { transporttest.Run(t, "pipe") }
//
// Every case opens transports of its own and has a watchdog. A case is skipped
// only if it needs an ability that the component does not declare, or an optional
// interface, such as [transport.Filler], that its connections
// lack. Parameters come from the options alone, never from files or
// the environment, and hold in both processes.
//
// # The second process
//
// Some cases start the test binary again, narrowed to the calling test: as the
// peer of a transport that declares [transport.Processes], or to measure what a
// process of its own uses. There Run does not return. So whatever the test does before Run
// happens in that process too, and the test's name must be the same each time.
// No TestMain is needed. If the binary runs under an emulator, put the emulator's
// command in the environment variable GOMCATEST_EXEC.
//
// # Direct access
//
// A transport that declares [transport.PutGet] or [transport.Attach] may answer
// [transport.ErrIndirect] for ordinary slices, and for any memory once a
// parameter of a transport or pool is set. With the defaults it must reach the
// memory of Env.Memory.
package transporttest

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/internal/puppet"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// Run checks the registered component with the given name, in a subtest for each
// behaviour.
func Run(t *testing.T, name string, opts ...params.Option) {
	t.Helper()
	if becomePuppet() {
		return
	}
	suite.Test(t, newSubject(name, opts).cases(puppet.TestArgs(t.Name())))
}

// Check runs the same cases as [Run] outside go test, and calls report, unless it
// is nil, as each ends. The error matches [conformance.ErrFailed] if a case failed
// or ctx ended; any other means that no case could be run.
//
// The second process is this executable with the same arguments. There the first
// call of Check or [ServePeer] does not return.
func Check(ctx context.Context, name string, report func(conformance.Result), opts ...params.Option) error {
	ServePeer()
	s := newSubject(name, opts)
	if _, err := newJob(s, ""); err != nil {
		return err
	}
	return suite.Check(ctx, s.cases(os.Args[1:]), report)
}

// ServePeer returns at once, except in a process that [Check] has started as the
// second one: there it serves the case and exits. Call it early in main or
// TestMain, once the component is registered, so that the second process does
// not repeat whatever comes before Check.
func ServePeer() {
	if becomePuppet() {
		os.Exit(1)
	}
}

// A subject is the component under test. It travels to the puppet as JSON.
type subject struct {
	Name string
	// Params is what opts come to, once the component has been looked up.
	Params map[string]string
	// Patience is that of the case.
	Patience time.Duration

	opts []params.Option // nil in the puppet
}

func newSubject(name string, opts []params.Option) subject {
	return subject{Name: name, Patience: time.Minute, opts: opts}
}

func (s subject) load() (*params.Set, error) { return suite.LoadParams(s.opts, s.Params) }

// tuned reports whether a parameter is set that may turn direct access off.
func (s subject) tuned() bool {
	for name := range s.Params {
		if !strings.HasPrefix(name, "plugin_") {
			return true
		}
	}
	return false
}

// A behaviour is a case before it is bound to a component.
type behaviour struct {
	name  string
	check func(*fixture)
	needs []registry.Ability
	alone bool // it looks at the whole process, and so runs in a puppet
}

func required(name string, check func(*fixture), needs ...registry.Ability) behaviour {
	return behaviour{name: name, check: check, needs: needs}
}

func requiredAlone(name string, check func(*fixture), needs ...registry.Ability) behaviour {
	return behaviour{name: name, check: check, needs: needs, alone: true}
}

// cases binds the behaviours to s. Started with puppetArgs, this executable must
// come to a call of becomePuppet.
func (s subject) cases(puppetArgs []string) []suite.Case {
	var all []suite.Case
	for _, b := range slices.Concat(framing, flushing, resources, waking, connecting, processes, direct, upgrading, optional) {
		all = append(all, suite.Case{Name: b.name, Run: func(t suite.T) {
			f := newFixture(t, s, puppetArgs)
			for _, ability := range b.needs {
				if !f.can(ability) {
					t.Skipf("transport %s does not declare the ability %q", s.Name, ability)
				}
			}
			if b.alone {
				f.start().do(order{Verb: doCase, Case: b.name})
			} else {
				b.check(f)
			}
		}})
	}
	return all
}
