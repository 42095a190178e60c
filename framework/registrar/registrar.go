// Package registrar is the framework of the components that pin memory for the rdma pool.
//
// A component makes a [pool.Registrar] from parameters alone. The parameter registrar
// chooses one for each pool that was not given its own by [pool.WithRegistrar].
//
//	func init() {
//		registrar.Register(registrar.Component{Name: "gpu", Priority: 5, New: open})
//	}
//
// Package registrartest checks a component against the contract.
package registrar

import (
	"io"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// A Constructor makes the registrar of one pool. If that is an [io.Closer], it is closed
// after its last Deregister. An error that matches [registry.ErrUnavailable] makes the
// component step aside.
type Constructor func(set *params.Set) (pool.Registrar, error)

// A Component describes a registrar to [Register].
type Component = registry.Component[Constructor]

var framework = registry.New[Constructor](registry.Spec{
	Name:    "registrar",
	Help:    "pin memory for the rdma pool",
	Version: 1,
})

// Register adds a component. Call it from init.
func Register(c Component) { framework.Register(c) }

// Open makes a registrar with the named component. Given "", it takes the one of highest
// priority that the parameter registrar allows and that can run here.
func Open(set *params.Set, name string) (pool.Registrar, error) {
	return registry.OpenFirst(framework, set, name, func(set *params.Set, c Component) (pool.Registrar, error) {
		return c.New(set)
	})
}

// Close closes a registrar from Open.
func Close(r pool.Registrar) error {
	if closer, ok := r.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
