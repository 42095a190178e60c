package registrartest

import (
	"errors"
	"maps"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/registrar"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// faults maps each broken registrar to the case that catches it.
var faults = map[string]string{
	"discarding": "EveryAccessLeavesTheBytesAlone",
	"forgetful":  "DeregisterUnpins",
	"unnested":   "OverlappingRegistrationsAreIndependent",
	"unshared":   "RegistrarsAreIndependent",
	"oneway":     "DeregisterMakesRoomAgain",
	"vague":      "RunningOutIsErrNoResources",
	"leaky":      "CloseReleasesEverything",
}

// A broken registrar locks pages without counting who needs them.
type broken struct {
	fault      string
	ever, live int
}

func (b *broken) Register(addr, length uintptr, _ pool.Access) (any, error) {
	b.ever, b.live = b.ever+1, b.live+1
	if b.fault == "oneway" && b.ever > 1<<14 || b.fault == "vague" && b.live > 100 {
		return nil, errors.New("the table is full")
	}
	if b.fault != "idle" {
		_, _, _ = syscall.Syscall(unix.SYS_MLOCK, addr, length, 0)
	}
	return [2]uintptr{addr, length}, nil
}

func (b *broken) Deregister(handle any) error {
	r := handle.([2]uintptr)
	b.live--
	if b.fault != "forgetful" {
		_, _, _ = syscall.Syscall(unix.SYS_MUNLOCK, r[0], r[1], 0)
	}
	if b.fault == "discarding" {
		_, _, _ = syscall.Syscall(unix.SYS_MADVISE, r[0], r[1], unix.MADV_DONTNEED)
	}
	return nil
}

func TestEachCaseCatchesItsFault(t *testing.T) {
	var all []suite.Fault
	for fault, name := range faults {
		all = append(all, suite.Fault{Component: fault, Case: name})
	}
	// Every case looks at what the whole process has locked.
	suite.Catch(t, all, func(name string) []suite.Case { return cases(name, nil) }, slices.Collect(maps.Values(faults))...)
}

func TestARegistrarThatPinsNothingDoesNotPassForOneThatUnpins(t *testing.T) {
	var skipped []string
	require.NoError(t, Check(t.Context(), "idle", func(r conformance.Result) {
		if r.Skipped {
			skipped = append(skipped, r.Name)
		}
	}))
	require.Equal(t, []string{"DeregisterUnpins", "OverlappingRegistrationsAreIndependent", "RegistrarsAreIndependent"}, skipped)
}

func init() {
	for _, fault := range append(slices.Collect(maps.Keys(faults)), "idle") {
		registrar.Register(registrar.Component{Name: fault, New: func(*params.Set) (pool.Registrar, error) {
			if fault == "leaky" {
				go func() { select {} }()
			}
			return &broken{fault: fault}, nil
		}})
	}
}
