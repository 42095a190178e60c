package registry

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gomca/gomca/params"
)

const importAll = `import _ "github.com/gomca/gomca/components/all"`

// Select returns the components that the framework's list admits and that can
// run here, by falling priority and then by name. The list's own order plays
// no part. It first validates set; see [Validate].
//
// Unless the framework is optional, an empty result is an error, which gives each component's reason and
// matches [ErrUnavailable]. It is also an error for the list to include a
// component that is missing, broken or written for another interface version.
func (f *Framework[T]) Select(set *params.Set) ([]Component[T], error) {
	set, members, err := f.prepare(set)
	if err != nil {
		return nil, err
	}
	list, err := f.readList(set, members)
	if err != nil {
		return nil, err
	}
	var chosen []Component[T]
	var reasons []string
	for _, m := range members {
		if !list.admits(m.Name) {
			reasons = append(reasons, fmt.Sprintf("%s: left out by %s", m.Name, list.setting))
		} else if err := f.check(set, m); err != nil {
			reasons = append(reasons, fmt.Sprintf("%s: %v", m.Name, err))
		} else {
			chosen = append(chosen, m.clone())
		}
	}
	if len(chosen) == 0 && !f.spec.Optional {
		return nil, Unavailable("no %s component can be used: %s", f.spec.Name, strings.Join(reasons, "; "))
	}
	return chosen, nil
}

// Lookup returns the component with the given name or synonym, in any case,
// whatever the framework's list says. It first validates set. If the component
// cannot run here, the error matches [ErrUnavailable] and wraps the reason.
func (f *Framework[T]) Lookup(set *params.Set, name string) (Component[T], error) {
	set, members, err := f.prepare(set)
	if err != nil {
		return Component[T]{}, err
	}
	m, ok := find(members, strings.ToLower(strings.TrimSpace(name)))
	if !ok {
		return Component[T]{}, f.missing(name, members)
	}
	if err := f.check(set, m); err != nil {
		return Component[T]{}, Unavailable("%s component %s cannot run here: %w", f.spec.Name, m.Name, err)
	}
	return m.clone(), nil
}

// Candidates is [Framework.Lookup] if there is a name, and otherwise [Framework.Select].
func (f *Framework[T]) Candidates(set *params.Set, name string) ([]Component[T], error) {
	if name == "" {
		return f.Select(set)
	}
	c, err := f.Lookup(set, name)
	if err != nil {
		return nil, err
	}
	return []Component[T]{c}, nil
}

// OpenFirst calls open with each of the framework's [Framework.Candidates], and returns the first
// result. An error that matches [ErrUnavailable] passes the choice to the next component, and any other
// ends it. If all step aside, the error has each one's reason. Open is never given a nil set.
func OpenFirst[T, R any](f *Framework[T], set *params.Set, name string, open func(*params.Set, Component[T]) (R, error)) (R, error) {
	var none R
	set, err := params.Resolve(set)
	if err != nil {
		return none, err
	}
	candidates, err := f.Candidates(set, name)
	if err != nil {
		return none, err
	}
	if len(candidates) == 0 {
		return none, Unavailable("no %s component can be used", f.spec.Name)
	}
	var reasons []error
	for _, c := range candidates {
		opened, err := open(set, c)
		if err == nil {
			return opened, nil
		}
		err = fmt.Errorf("%s %s: %w", f.spec.Name, c.Name, err)
		if !errors.Is(err, ErrUnavailable) {
			return none, err
		}
		reasons = append(reasons, err)
	}
	return none, errors.Join(reasons...)
}

// Narrowed reports whether the framework's list names the components to use.
func (f *Framework[T]) Narrowed(set *params.Set) bool {
	l, err := f.readList(set, f.visible(set))
	return err == nil && l.include
}

// CheckSelections reports each setting that selects a missing component, in any framework,
// whether or not the program goes on to use that framework.
func CheckSelections(set *params.Set) error {
	for _, f := range allFrameworks() {
		if err := f.checkSelections(set); err != nil {
			return err
		}
	}
	return nil
}

func (f *Framework[T]) checkSelections(set *params.Set) error {
	members := f.visible(set)
	f.mu.Lock()
	nameParams := slices.AppendSeq(slices.Clone(f.nameParams), maps.Keys(f.spec.NamedBy))
	f.mu.Unlock()
	for _, p := range nameParams {
		name := strings.ToLower(strings.TrimSpace(p.Get(set)))
		if _, ok := find(members, name); !ok && p.IsSet(set) && !slices.Contains(f.spec.NamedBy[p], name) {
			return fmt.Errorf("%s=%.200s (%s): %w", p.Name(), name, p.Value(set).Origin, f.missing(name, members))
		}
	}
	_, err := f.readList(set, members)
	return err
}

// prepare is the start of every selection.
func (f *Framework[T]) prepare(set *params.Set) (*params.Set, []member[T], error) {
	set, err := params.Resolve(set)
	if err != nil {
		return nil, nil, err
	}
	members := f.ranked(set)
	if len(members) == 0 && !f.spec.Optional {
		return nil, nil, Unavailable("no %s component is registered; add %s to the program", f.spec.Name, importAll)
	}
	return set, members, Validate(set)
}

// ranked returns the members with the priorities that set gives them, best first.
func (f *Framework[T]) ranked(set *params.Set) []member[T] {
	members := f.visible(set)
	for i := range members {
		members[i].Priority = members[i].priority.Get(set)
	}
	slices.SortFunc(members, func(a, b member[T]) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Name, b.Name))
	})
	return members
}

// check returns why m cannot run here, or nil.
func (f *Framework[T]) check(set *params.Set, m member[T]) error {
	if err := f.checkSound(m); err != nil || m.Check == nil {
		return err
	}
	return m.Check(set)
}

// checkSound returns why m could run nowhere, or nil.
func (f *Framework[T]) checkSound(m member[T]) error {
	if m.broken != nil {
		return m.broken
	}
	if m.Version == 0 || m.Version == f.spec.Version {
		return nil
	}
	return fmt.Errorf("it was written for version %d of the %s interface, and this program has version %d; update the older of the two",
		m.Version, f.spec.Name, f.spec.Version)
}

func (f *Framework[T]) missing(name string, members []member[T]) error {
	present := make([]string, len(members))
	for i, m := range members {
		present[i] = m.Name
	}
	slices.Sort(present)
	return fmt.Errorf("no %s component is named %.80q; this program has %s: %s", f.spec.Name, name, cmp.Or(strings.Join(present, ", "), "none"),
		cmp.Or(f.spec.Remedies[name], "name one of those, import the package that registers it, or set plugin_path if it is a plugin and the program imports framework/plugin"))
}

// A list is the parsed value of a framework's own parameter.
type list struct {
	setting string   // the value and its origin, for messages
	include bool     // names are the only ones to use, not those to leave out
	names   []string // never synonyms
	always  []string
}

func (l list) admits(name string) bool {
	return slices.Contains(l.always, name) || slices.Contains(l.names, name) == l.include
}

// readList parses "a,b" or "^a,b". As in Open MPI, a caret at the start covers
// the whole list; it may be repeated on the later names.
func (f *Framework[T]) readList(set *params.Set, members []member[T]) (list, error) {
	items, value := f.selection.Get(set), f.selection.Value(set)
	l := list{
		setting: fmt.Sprintf("%s=%.200s (%s)", f.spec.Name, value.Text, value.Origin),
		include: len(items) > 0 && !strings.HasPrefix(items[0], "^"),
		always:  f.spec.Always,
	}
	if l.include && strings.Contains(value.Text, "^") {
		return list{}, fmt.Errorf("%s: a list either includes (a,b) or excludes (^a,b), and cannot do both", l.setting)
	}
	for _, item := range items {
		name := strings.ToLower(strings.TrimSpace(strings.TrimPrefix(item, "^")))
		m, ok := find(members, name)
		switch {
		case !validName.MatchString(name):
			return list{}, fmt.Errorf("%s: %.80q is not a component's name; separate names with commas", l.setting, item)
		case !ok && l.include && !slices.Contains(f.spec.Foreign, name):
			return list{}, fmt.Errorf("%s: %w", l.setting, f.missing(name, members))
		case !ok:
			continue
		}
		if err := f.checkSound(m); err != nil && l.include {
			return list{}, fmt.Errorf("%s: cannot use %s: %w", l.setting, m.Name, err)
		}
		l.names = append(l.names, m.Name)
	}
	l.include = l.include && len(l.names) > 0 // a list of foreign names alone says nothing
	return l, nil
}
