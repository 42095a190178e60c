package cache

import (
	"errors"
	"fmt"

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// A Constructor makes an empty index; set is never nil. An error made by
// [registry.Unavailable] passes the choice to the next component.
type Constructor func(set *params.Set) (Driver, error)

// A Component describes a cache to [Register].
type Component = registry.Component[Constructor]

var framework = registry.New[Constructor](registry.Spec{
	Name:     "cache",
	Synonyms: []string{"rcache"},
	Help:     "indexes of address ranges, for registrations and attached memory",
	Version:  1,
	Foreign:  []string{"gpusm", "grdma", "rgpusm", "udreg"},
})

// Register adds a component. Call it from init; it panics on a duplicate or a
// bad name, and without a constructor.
func Register(c Component) {
	if c.New == nil {
		panic(fmt.Sprintf("cache: component %q has no constructor: set New", c.Name))
	}
	framework.Register(c)
}

// Lookup returns one component by name; see [registry.Framework.Lookup].
func Lookup(set *params.Set, name string) (Component, error) { return framework.Lookup(set, name) }

// Open makes an empty index with the component that has this name or synonym.
// Given "", it takes the component of highest priority that the parameter cache
// allows and that can run here. A nil set means [params.Load].
func Open(set *params.Set, name string) (*Cache, error) {
	return registry.OpenFirst(framework, set, name, open)
}

func open(set *params.Set, component Component) (*Cache, error) {
	driver, err := component.New(set)
	if err != nil {
		return nil, err
	}
	if driver == nil {
		return nil, errors.New("its constructor returned neither a driver nor an error")
	}
	return &Cache{name: component.Name, driver: driver}, nil
}

// NameParam returns a parameter that names the cache component for one registration
// cache. The bare name rcache_name sets every such parameter.
func NameParam(name, help string, opts ...params.DeclOption) *params.Param[string] {
	return framework.NameParam(name, "", help+"; empty leaves the choice to the parameter cache", append(opts, params.Shared("rcache_name"))...)
}

// LeavePinnedParam returns a parameter that says whether one registration cache keeps what is
// idle. The bare name leave_pinned sets every such parameter.
func LeavePinnedParam(name, help string) *params.Param[bool] {
	return params.Bool(name, true, help, params.Shared("leave_pinned", "mpi_leave_pinned", "opal_leave_pinned"),
		params.Accepts(map[string]string{"auto": "true"}))
}
