package registry

import (
	"fmt"
	"slices"

	"github.com/gomca/gomca/params"
)

// pluginPath is declared by package plugin. This copy only notices a value that
// would otherwise be ignored.
var pluginPath = params.List("plugin_path", nil, "")

// Named returns the framework with the given name, or nil if there is none
// whose constructors have type T.
func Named[T any](name string) *Framework[T] {
	for _, f := range allFrameworks() {
		if f, ok := f.(*Framework[T]); ok && f.spec.Name == name {
			return f
		}
	}
	return nil
}

// Found is a component that is not linked into the program.
type Found[T any] struct {
	// Component has parameters that are declared already, by [params.Mirror].
	Component Component[T]
	// Err is why the component is broken, if it is; only its name counts then.
	// A list that includes it fails with Err, and any other passes it over.
	Err error
	_   struct{}
}

// A Finder returns the components that set makes visible, other than those
// whose names are in linked. It runs at every selection, of any framework, so
// it should remember what is slow to learn.
type Finder[T any] func(set *params.Set, linked []string) []Found[T]

// Discover makes f ask finder for more components, in place of any earlier
// finder. Package plugin calls it. Unlike those given to Register, they exist
// only under the parameters that found them.
func (f *Framework[T]) Discover(finder Finder[T]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.finder = finder
}

// visible returns the registered members and those found under set.
func (f *Framework[T]) visible(set *params.Set) []member[T] {
	f.mu.Lock()
	members, finder := slices.Clone(f.members), f.finder
	f.mu.Unlock()
	if finder == nil {
		return members
	}
	var linked []string
	for _, m := range members {
		linked = append(append(linked, m.Name), m.Synonyms...)
	}
	for _, found := range finder(set, linked) {
		unusable := func(name string) bool {
			_, taken := find(members, name)
			return taken || !validName.MatchString(name)
		}
		c := found.Component.clone()
		if unusable(c.Name) {
			continue
		}
		c.Synonyms = slices.DeleteFunc(c.Synonyms, unusable)
		m := member[T]{Component: c, priority: f.priorityOf(c), broken: found.Err}
		if listed, err := params.Mirror(m.priority.Describe()); err != nil {
			m.listed, m.broken = m.priority, err
		} else {
			m.listed = listed
		}
		f.aliasSynonyms(c)
		members = append(members, m)
	}
	return members
}

// discover declares the parameters of whatever set makes visible.
func (f *Framework[T]) discover(set *params.Set) { f.visible(set) }

// Validate is [params.Set.Validate] once the plugins that set makes visible
// have declared their parameters. Every selection begins with it. It is an
// error to set plugin_path in a program that cannot load plugins.
func Validate(set *params.Set) error {
	set, err := params.Resolve(set)
	if err != nil {
		return err
	}
	if len(pluginPath.Get(set)) > 0 {
		if !slices.ContainsFunc(params.Declared(), func(d params.Decl) bool { return d.Name() == pluginPath.Name() }) {
			return fmt.Errorf(`%s: plugin_path is set, but this program cannot load plugins: unset it, or add import _ "github.com/gomca/gomca/framework/plugin"`,
				pluginPath.Value(set).Origin)
		}
		for _, f := range allFrameworks() {
			f.discover(set)
		}
	}
	return set.Validate()
}
