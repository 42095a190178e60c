package registry

import (
	"slices"

	"github.com/gomca/gomca/params"
)

// pluginPath is declared by package plugin. This copy reads it without importing that.
var pluginPath = params.List("plugin_path", nil, "")

// A finder is the parameter plugin_path as package plugin declares it. It finds components that
// are not linked into the program, which exist only under the parameters that found them.
type finder interface {
	// FindComponents returns a []Component[T], or nil: a method can have no type parameter.
	FindComponents(set *params.Set, framework string, linked []string) (components any, broken map[string]error)
}

// visible returns the registered members and those found under set.
func (f *Framework[T]) visible(set *params.Set) []member[T] {
	f.mu.Lock()
	members := slices.Clone(f.members)
	f.mu.Unlock()
	if len(pluginPath.Get(set)) == 0 {
		return members
	}
	plugins, ok := params.Lookup(pluginPath.Name()).(finder)
	if !ok {
		return members
	}
	var linked []string
	for _, m := range members {
		linked = append(append(linked, m.Name), m.Synonyms...)
	}
	found, broken := plugins.FindComponents(set, f.spec.Name, linked)
	components, _ := found.([]Component[T])
	f.mu.Lock() // so that each priority is declared once
	defer f.mu.Unlock()
	for _, c := range components {
		unusable := func(name string) bool {
			_, taken := find(members, name)
			return taken || !validName.MatchString(name)
		}
		c = c.clone()
		if unusable(c.Name) {
			continue
		}
		c.Synonyms = slices.DeleteFunc(c.Synonyms, unusable)
		m := member[T]{Component: c, priority: f.priorityOf(c), broken: broken[c.Name]}
		if params.Lookup(m.priority.Name()) == nil {
			params.Declare(m.priority)
		}
		f.aliasSynonyms(c)
		members = append(members, m)
	}
	return members
}

// discover declares the parameters of whatever set makes visible.
func (f *Framework[T]) discover(set *params.Set) { f.visible(set) }

// Validate is [params.Set.Validate] once the plugins that set makes visible
// have declared their parameters. Every selection begins with it.
func Validate(set *params.Set) error {
	set, err := params.Resolve(set)
	if err != nil {
		return err
	}
	if len(pluginPath.Get(set)) > 0 {
		for _, f := range allFrameworks() {
			f.discover(set)
		}
	}
	return set.Validate()
}
