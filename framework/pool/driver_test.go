package pool_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

var errInjected = errors.New("injected")

// fake is a registering driver made from the public API alone. It reaches its
// test by posing as the pool's registrar.
type fake struct {
	pool.Registrar

	failAlloc, failRegister, failFree error
	short                             bool
	inAlloc, inRegister               func()

	mu                     sync.Mutex
	generations            []uint64 // by slot
	vacant                 []uint32
	align                  int
	access                 pool.Access
	flags                  pool.Flags
	live, released, closes int
}

func (d *fake) Alloc(size, align int) ([]byte, error) {
	if d.inAlloc != nil {
		d.inAlloc()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closes > 0 {
		panic("Alloc after Close")
	}
	if d.failAlloc != nil {
		return nil, d.failAlloc
	}
	if d.short {
		size--
	}
	d.align = align
	d.live++
	return make([]byte, size, size+10), nil
}

func (d *fake) Free([]byte) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.live--
	return d.failFree
}

func (d *fake) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closes++
	return nil
}

func (d *fake) references() int { return len(d.generations) - len(d.vacant) }

type fakeDriver struct{ *fake }

func (d fakeDriver) Register(_ []byte, access pool.Access, flags pool.Flags) (pool.Registration, error) {
	if d.inRegister != nil {
		d.inRegister()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failRegister != nil {
		return pool.Registration{}, d.failRegister
	}
	d.access, d.flags = access, flags
	if len(d.vacant) == 0 {
		d.vacant = append(d.vacant, uint32(len(d.generations)))
		d.generations = append(d.generations, 0)
	}
	slot := d.vacant[len(d.vacant)-1]
	d.vacant = d.vacant[:len(d.vacant)-1]
	return pool.NewRegistration("key", slot, d.generations[slot]), nil
}

func (d fakeDriver) Find(buf []byte, access pool.Access) (pool.Registration, bool) {
	r, err := d.Register(buf, access, 0)
	return r, err == nil
}

func (d fakeDriver) Deregister(r pool.Registration) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	slot, generation := r.ID()
	if d.generations[slot] != generation {
		return pool.ErrNotRegistered
	}
	d.generations[slot]++
	d.vacant = append(d.vacant, slot)
	return nil
}

func (d fakeDriver) ReleaseMemory([]byte) error {
	d.released++
	return pool.ErrBusy
}

func (d fakeDriver) Stats() pool.Stats { return pool.Stats{PinnedBytes: uint64(d.references())} }

func newFake(c pool.Config) (pool.Driver, error) {
	if d, ok := c.Registrar.(*fake); ok {
		return fakeDriver{d}, nil
	}
	return nil, registry.Unavailable("no registrar was given")
}

func init() {
	for _, c := range []pool.Component{
		{Name: "fake", Priority: 90, Abilities: []registry.Ability{pool.Registering}, New: newFake},
		{Name: "modest", Priority: 2, New: newFake},
		{Name: "boastful", Priority: 1, Abilities: []registry.Ability{pool.Locating}, New: newFake},
		{Name: "broken", Priority: 3, New: func(pool.Config) (pool.Driver, error) { return nil, errInjected }},
	} {
		c.Help = "for tests"
		pool.Register(c)
	}
}

func isolated(t testing.TB, opts ...params.Option) *params.Set {
	set, err := params.Load(append(opts, params.Isolated())...)
	require.NoError(t, err)
	return set
}

func openFake(t testing.TB, name string) (*pool.Pool, *fake) {
	d := &fake{}
	p, err := pool.Open(isolated(t), pool.WithComponent(name), pool.WithRegistrar(d))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p, d
}

func TestRegisterRefusesAComponentWithoutAConstructor(t *testing.T) {
	require.PanicsWithValue(t, `pool: component "hollow" has no constructor: set New`, func() {
		pool.Register(pool.Component{Name: "hollow"})
	})
}
