package coll

import (
	"errors"
	"fmt"

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// An Algorithm performs one kind of call.
type Algorithm struct {
	// Run is called on every rank, unless the data has travelled with the arguments. Calls on
	// different communicators may run at the same time. It keeps neither g nor a.
	Run func(g *Group, a *Args) error
	// Inline, if set, returns the length of the longest block that is to travel with the
	// arguments. For a reduction, that is all of Send. It is asked once for each
	// communicator, and must give the same answer on all its ranks. The framework lowers
	// the answer if one call could carry more than [MaxInline] bytes.
	Inline func(g *Group) int

	open Opener // see Modules
}

// MaxInline bounds the data that travels with the arguments of a call.
const MaxInline = 1 << 20

// Algorithms are the calls that a component supplies.
type Algorithms map[Kind]Algorithm

// A Constructor returns a component's algorithms, once for each job. An error that
// matches [registry.ErrUnavailable] makes the component step aside.
type Constructor func(set *params.Set) (Algorithms, error)

// A Component describes a set of algorithms to [Register].
type Component = registry.Component[Constructor]

var framework = registry.New[Constructor](registry.Spec{
	Name:     "coll",
	Help:     "supply the algorithms of collective calls",
	Version:  1,
	Optional: true,
	Foreign: []string{
		"accelerator", "acoll", "adapt", "basic", "cuda", "demo", "fca", "ftagree", "han", "hcoll", "hierarch", "inter",
		"libnbc", "ml", "monitoring", "portals4", "self", "sm", "spacc", "sync", "tuned", "ucc", "xhc",
	},
})

// Register adds a component. Call it from init.
func Register(c Component) { framework.Register(c) }

// A Supplier is a component that has been opened.
type Supplier struct {
	Name       string
	Algorithms Algorithms
	// Settings are the values of its parameters. Two ranks can use a component together
	// only if these are equal.
	Settings string

	budget   *budget
	isModule bool // it stands for a communicator's module
}

// Open opens the components that the parameters allow, highest priority first.
func Open(set *params.Set) ([]Supplier, error) {
	components, err := framework.Select(set)
	if err != nil {
		return nil, err
	}
	var suppliers []Supplier
	for _, c := range components {
		s, err := open(set, c)
		if err == nil {
			suppliers = append(suppliers, s)
		} else if !errors.Is(err, registry.ErrUnavailable) {
			return nil, err
		}
	}
	return suppliers, nil
}

// OpenComponent opens one component by name, whatever the parameter coll says.
func OpenComponent(set *params.Set, name string) (Supplier, error) {
	c, err := framework.Lookup(set, name)
	if err != nil {
		return Supplier{}, err
	}
	return open(set, c)
}

func open(set *params.Set, c Component) (Supplier, error) {
	algorithms, err := c.New(set)
	if err != nil {
		return Supplier{}, fmt.Errorf("coll component %s: %w", c.Name, err)
	}
	if err := checkAlgorithms(c.Name, algorithms); err != nil {
		return Supplier{}, err
	}
	s := Supplier{Name: c.Name, Algorithms: algorithms, budget: new(budget)}
	s.budget.give(sharedLimit.Get(set))
	for _, p := range c.Params {
		s.Settings += p.Name() + "=" + p.Value(set).Text + "\n"
	}
	return s, nil
}

func checkAlgorithms(component string, algorithms Algorithms) error {
	for kind, a := range algorithms {
		switch {
		case a.open != nil:
		case kind == Barrier:
			return fmt.Errorf("coll component %s supplies Barrier, which is no algorithm: a module provides it by Module.Compare", component)
		case kind >= Supplied:
			return fmt.Errorf("coll component %s supplies %v, which belongs to the framework", component, kind)
		case a.Run == nil:
			return fmt.Errorf("coll component %s has no Run for %v", component, kind)
		}
	}
	return nil
}
