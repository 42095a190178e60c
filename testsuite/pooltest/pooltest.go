// Package pooltest checks that a pool component keeps the contracts of package
// pool. A component's test registers it, by being in or importing its package,
// and makes one call:
//
//	func TestConformance(t *testing.T) { pooltest.Run(t, "huge") }
//
// Every case opens a pool of its own and has a watchdog. A case is skipped only
// if it needs an ability that the component does not declare. The cases hold up
// to 16 MiB and 4,096 allocations at a time, which the pool's limits must allow.
// They give the pool a registrar that pins nothing, so they need no privilege.
//
// In every case that registrar checks that it is called one call at a time and
// with whole pages, and that each registration is undone exactly once by the
// time Close returns. What a pool keeps pinned while idle is its own choice.
package pooltest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// Run checks the registered component with the given name, in a subtest for each
// behaviour. Parameters come from opts alone, not from files or the environment.
func Run(t *testing.T, name string, opts ...params.Option) {
	t.Helper()
	suite.Test(t, cases(name, opts))
}

// Check runs the same cases as [Run] outside go test, and calls report, unless it
// is nil, as each ends. The error matches [conformance.ErrFailed] if a case failed
// or ctx ended; any other means that no case could be run.
func Check(ctx context.Context, name string, report func(conformance.Result), opts ...params.Option) error {
	p, err := open(name, opts, freeRegistrar{})
	if err != nil {
		return err
	}
	_ = p.Close() // every case checks Close
	return suite.Check(ctx, cases(name, opts), report)
}

// A behaviour is a case before it is bound to a component.
type behaviour struct {
	name  string
	needs registry.Ability // or "" if every pool owes it
	check func(*fixture)
}

func cases(name string, opts []params.Option) []suite.Case {
	var all []suite.Case
	for _, b := range slices.Concat(allocating, resources, locating, registering) {
		all = append(all, suite.Case{Name: b.name, Run: func(t suite.T) {
			f := &fixture{T: t, name: name, opts: opts}
			f.pool, f.device = f.openWithDevice()
			if b.needs != "" && !f.pool.Can(b.needs) {
				t.Skipf("pool %s does not declare the ability %q", name, b.needs)
			}
			b.check(f)
		}})
	}
	return all
}

func open(name string, opts []params.Option, r pool.Registrar) (*pool.Pool, error) {
	set, err := suite.LoadParams(opts, nil)
	if err != nil {
		return nil, err
	}
	return pool.Open(set, pool.WithComponent(name), pool.WithRegistrar(r))
}

// closePool closes p. The cases leave memory for Close to take back, so the
// report of that under pool_debug is no fault, though any error beside it is.
func closePool(p *pool.Pool) error {
	err := p.Close()
	var joined interface{ Unwrap() []error }
	if !errors.Is(err, pool.ErrLeaked) || !errors.As(err, &joined) {
		return err
	}
	return errors.Join(slices.DeleteFunc(slices.Clone(joined.Unwrap()), func(e error) bool { return errors.Is(e, pool.ErrLeaked) })...)
}

// freeRegistrar accepts everything and pins nothing.
type freeRegistrar struct{}

func (freeRegistrar) Register(addr, _ uintptr, _ pool.Access) (any, error) { return addr, nil }
func (freeRegistrar) Deregister(any) error                                 { return nil }

// A fixture is one case's pool. Its methods end the case if the pool fails.
type fixture struct {
	suite.T
	pool   *pool.Pool
	device *device // the pool's registrar
	name   string
	opts   []params.Option
}

func (f *fixture) open() *pool.Pool {
	p, _ := f.openWithDevice()
	return p
}

func (f *fixture) openWithDevice() (*pool.Pool, *device) {
	d := &device{t: f.T}
	p, err := open(f.name, f.opts, d)
	require.NoError(f, err)
	f.Cleanup(func() {
		if err := closePool(p); err != nil {
			f.Errorf("Close: %v", err)
		}
		if count, _ := d.pinned(); count != 0 {
			f.Errorf("Close left %d registrations pinned", count)
		}
	})
	return p, d
}

func (f *fixture) alloc(size, align int) []byte {
	buf, _, err := f.pool.Alloc(size, align, pool.ReadWrite, 0)
	if err != nil || len(buf) != size {
		f.Fatalf("Alloc of %d bytes gave %d: %v", size, len(buf), err)
	}
	return buf
}

// allocFilled allocates, checks for zeros, and sets every byte to b.
func (f *fixture) allocFilled(size int, b byte) []byte {
	buf := f.alloc(size, 0)
	require.NoError(f, holds(buf, 0), "new memory must be zeroed")
	fill(buf, b)
	return buf
}

func (f *fixture) free(buf []byte) { require.NoError(f, f.pool.Free(buf)) }

var page = os.Getpagesize()

// sizes straddle the boundaries at which allocators change their ways.
var sizes = []int{1, 63, 64, 65, 1000, page - 1, page, page + 1, 3*page + 100, 1<<20 + 1}

func address(buf []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(buf))) }

// mark returns a byte for the i-th buffer that is not 0 and not its neighbours'.
func mark(i int) byte { return byte(i%255 + 1) }

func fill(buf []byte, b byte) {
	buf[0] = b
	for n := 1; n < len(buf); n *= 2 {
		copy(buf[n:], buf[:n])
	}
}

// holds returns an error unless every byte is b. Unlike an assertion of
// equality, it does not print the buffer.
func holds(buf []byte, b byte) error {
	if bytes.Count(buf, []byte{b}) == len(buf) {
		return nil
	}
	i := max(slices.IndexFunc(buf, func(c byte) bool { return c != b }), 0)
	return fmt.Errorf("byte %d of %d is %#x, not %#x", i, len(buf), buf[i], b)
}
