package pool

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// Errors to test for with [errors.Is]. A call that needs an ability which the
// pool lacks returns one that matches [errors.ErrUnsupported].
var (
	// ErrClosed reports a call after [Pool.Close].
	ErrClosed = errors.New("the pool is closed")
	// ErrNoResources reports that a limit has been reached. From a [Registrar]
	// it asks the pool to evict an idle registration and try again.
	ErrNoResources = errors.New("out of resources")
	// ErrNotAllocated reports a slice that does not start a live allocation.
	ErrNotAllocated = errors.New("not a live allocation of this pool")
	// ErrNotRegistered reports a [Registration] that the pool does not hold.
	ErrNotRegistered = errors.New("not a live registration of this pool")
	// ErrBusy reports that [Pool.ReleaseMemory] met a registration in use.
	ErrBusy = errors.New("a registration is still in use")
)

// A Pool allocates and registers memory through one component. Its methods are
// safe from any number of goroutines.
type Pool struct {
	id          uint32 // marks this pool's registrations; never 0
	name        string
	abilities   []registry.Ability
	driver      Driver
	registering RegisteringDriver // nil unless declared
	locating    LocatingDriver    // nil unless declared
	caching     CachingDriver     // nil unless the driver is one
	checker     *checker          // nil unless pool_debug is on; then it is the driver

	closed atomic.Bool    // set under mu
	calls  sync.WaitGroup // calls of Alloc, Realloc and Free; joined under mu

	// mu guards what follows. It is never held across a call of the driver, because a
	// registrar may call back into the pool.
	mu       sync.Mutex
	live     map[*byte]allocation // by first byte
	watchers map[*func([]byte)]bool
}

var lastID atomic.Uint32

// An Option adjusts [Open].
type Option func(*options)

type options struct {
	component string
	registrar Registrar
	watched   *Pool
}

// WithComponent opens the named component, whatever the parameter pool says.
func WithComponent(name string) Option {
	return func(o *options) { o.component = name }
}

// WithRegistrar sets what pins memory for a [Registering] pool, in place of the
// component that the parameter registrar chooses. Other pools never call it.
func WithRegistrar(r Registrar) Option {
	return func(o *options) { o.registrar = r }
}

// WithWatched lets a [Registering] pool keep the memory of a [Locating] one pinned while it
// is idle, as it does its own. It then hears of each Free there.
func WithWatched(other *Pool) Option {
	return func(o *options) { o.watched = other }
}

// Open makes a pool. Unless [WithComponent] names a component, it takes the one
// of highest priority that is linked in, is allowed by the parameter pool and
// can run here. A nil set means [params.Load].
func Open(set *params.Set, opts ...Option) (*Pool, error) {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	return registry.OpenFirst(framework, set, o.component, func(set *params.Set, c Component) (*Pool, error) {
		return open(c, Config{Params: set, Registrar: o.registrar, Watched: o.watched})
	})
}

func open(c Component, config Config) (*Pool, error) {
	d, err := c.New(config)
	if err != nil {
		return nil, err
	}
	if d == nil {
		return nil, errors.New("the constructor returned neither a driver nor an error")
	}
	p := &Pool{name: c.Name, abilities: c.Abilities, driver: d, live: map[*byte]allocation{}}
	for p.id == 0 {
		p.id = lastID.Add(1)
	}
	p.caching, _ = d.(CachingDriver)
	var errRegistering, errLocating error
	p.registering, errRegistering = declared[RegisteringDriver](p, Registering, "RegisteringDriver")
	p.locating, errLocating = declared[LocatingDriver](p, Locating, "LocatingDriver")
	if err := errors.Join(errRegistering, errLocating); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	if Debugging(config.Params) {
		p.startChecking()
	}
	return p, nil
}

// declared returns p's driver as a D, or nil if the ability is not declared.
func declared[D Driver](p *Pool, ability registry.Ability, iface string) (D, error) {
	if !p.Can(ability) {
		var none D
		return none, nil
	}
	d, ok := p.driver.(D)
	if !ok {
		return d, fmt.Errorf("it declares the ability %q, but %T does not implement pool.%s", ability, p.driver, iface)
	}
	return d, nil
}

// Name returns the name of the pool's component.
func (p *Pool) Name() string { return p.name }

// Can reports whether the pool's component declares an ability.
func (p *Pool) Can(a registry.Ability) bool { return slices.Contains(p.abilities, a) }

// Close waits for allocations and frees under way, then unpins and releases
// everything: the pool's buffers must not be touched again. Other processes
// keep what they have mapped. A second Close does nothing. With pool_debug on,
// the error includes the report of [Pool.Leaks].
func (p *Pool) Close() error {
	p.mu.Lock()
	again := p.closed.Swap(true)
	p.mu.Unlock()
	if again {
		return nil
	}
	p.calls.Wait()
	leaks := p.leaks()
	p.mu.Lock()
	p.live = nil
	p.mu.Unlock()
	return p.wrap("close", errors.Join(p.driver.Close(), leaks))
}

// wrap names the component and the operation in err, unless that is nil.
func (p *Pool) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("pool %s: %s: %w", p.name, op, err)
}

// wrapSize is wrap for an operation on size bytes.
func (p *Pool) wrapSize(op string, size int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("pool %s: %s %d bytes: %w", p.name, op, size, err)
}
