// Package registry is where components meet the frameworks that use them.
//
// A framework package makes one [Framework] with [New], for its own
// constructor type. A component's package calls [Framework.Register] from
// init, so importing it is all that a program does to have it. At run time the
// framework calls [Framework.Select] for the components to try, best first, or
// [Framework.Lookup] for one by name.
//
// Users steer that through parameters. The framework's own name is a list of
// the components to use (transport=self,vader) or, after a caret, of those to
// leave out (transport=^tcp), and <framework>_<component>_priority changes the
// order.
//
// A component that cannot run here is an ordinary outcome: its Check returns
// the reason, or its constructor returns [Unavailable], and it steps aside in
// silence. [Describe] gives the reasons to gomca info.
//
// Everything is safe for concurrent use, and components may be registered at
// any time. No lock is held while a component's code runs.
package registry

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"sync"

	"github.com/gomca/gomca/params"
)

// An Ability names something optional that a component can do. Each framework
// defines its own.
type Ability string

// A Component is one implementation of a framework whose constructors have type T.
type Component[T any] struct {
	// Name and Synonyms are lower-case letters, digits and underscores. A
	// synonym works in lists and in the names of parameters.
	Name     string
	Synonyms []string
	// Priority orders components, highest first. In what Select and Lookup
	// return, it is the value of <framework>_<name>_priority.
	Priority int
	Help     string
	// Version is the framework's interface version that the component was
	// written for. With any other it steps aside. Zero accepts every version.
	Version int
	// Params have their full names. Register declares them.
	Params    []params.Decl
	Abilities []Ability
	// Check, if set, returns why the component cannot run here, or nil. It
	// runs at every selection, so it must be cheap and leave nothing behind.
	Check func(*params.Set) error
	// Notes, if set, tells gomca info what a component that can run here is
	// unable to do, and why. Selection never calls it.
	Notes func(*params.Set) []string
	// New is the constructor. Only the framework calls it.
	New T

	_ struct{}
}

// Spec describes a framework.
type Spec struct {
	// Name is also the name of the parameter that selects components.
	Name string
	// Synonyms stand for Name at the start of every parameter's name.
	Synonyms []string
	Help     string
	// Version numbers the framework's interfaces. It changes only when
	// components written for the old ones would misbehave.
	Version int
	// Always names the components that no list leaves out.
	Always []string
	// Optional says that the framework works without any component, so that Select may
	// return none.
	Optional bool
	// Foreign names Open MPI's components in its framework of the same name. A list may
	// include them, to no effect unless the program has a component of that name.
	Foreign []string
	// NamedBy has those of Params whose value is a component's name, each with the other words
	// that it takes. [CheckSelections] checks them.
	NamedBy map[*params.Param[string]][]string
	// Remedies tell a user who names one of these missing components what to do.
	Remedies map[string]string
	// Params belong to the framework itself. New declares them.
	Params []params.Decl

	_ struct{}
}

// A Framework holds the components whose constructors have type T.
type Framework[T any] struct {
	spec      Spec
	selection *params.Param[[]string]

	mu         sync.Mutex
	nameParams []*params.Param[string]
	members    []member[T] // only appended to, so a copy of the slice stays valid
}

type member[T any] struct {
	Component[T]
	priority *params.Param[int]
	broken   error // why a plugin cannot be used at all
}

// ErrUnavailable matches the error of a component that cannot run here.
var ErrUnavailable = errors.New("component is unavailable")

// Unavailable returns an error, formatted as by [fmt.Errorf], that matches
// [ErrUnavailable]. A constructor returns one to step aside silently.
func Unavailable(format string, args ...any) error {
	return unavailableError{fmt.Errorf(format, args...)}
}

type unavailableError struct{ reason error }

func (e unavailableError) Error() string   { return e.reason.Error() }
func (e unavailableError) Unwrap() []error { return []error{ErrUnavailable, e.reason} }

var validName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,63}$`)

func mustBeNames(kind string, names []string) {
	for _, name := range names {
		if !validName.MatchString(name) {
			panic(fmt.Sprintf("registry: bad %s name %q: want a lower-case letter, then up to 63 more, digits or underscores", kind, name))
		}
	}
}

// New makes a framework and declares its parameters, among them the one that
// selects its components. It panics if a name is bad or taken.
func New[T any](spec Spec) *Framework[T] {
	mustBeNames("framework", append([]string{spec.Name}, spec.Synonyms...))
	f := &Framework[T]{
		spec: spec,
		selection: params.List(spec.Name, nil,
			"the "+spec.Name+" components to use, or ^ and those to leave out; empty means all"),
	}
	params.Declare(append([]params.Decl{f.selection}, spec.Params...)...)
	params.Alias(spec.Name, spec.Synonyms...)

	frameworks.mu.Lock()
	defer frameworks.mu.Unlock()
	frameworks.all = append(frameworks.all, f)
	return f
}

// Register adds a component, and declares its parameters and
// <framework>_<name>_priority. It panics if a name is bad or taken.
func (f *Framework[T]) Register(c Component[T]) {
	names := append([]string{c.Name}, c.Synonyms...)
	mustBeNames(f.spec.Name+" component", names)

	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range names {
		if other, taken := find(f.members, name); taken {
			panic(fmt.Sprintf("registry: cannot register %s component %s: the name %s already belongs to %s", f.spec.Name, c.Name, name, other.Name))
		}
	}
	priority := f.priorityOf(c)
	params.Declare(append([]params.Decl{priority}, c.Params...)...)
	f.aliasSynonyms(c)
	f.members = append(f.members, member[T]{Component: c.clone(), priority: priority})
}

// Registered returns a component as it was given to Register. It reads no parameters, so init may call it.
func (f *Framework[T]) Registered(name string) (Component[T], bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	m, ok := find(f.members, name)
	return m.clone(), ok
}

// NameParam returns a parameter, not yet declared, whose value names one of the framework's
// components or is empty. [CheckSelections] reports a name that no component has.
func (f *Framework[T]) NameParam(name, value, help string, opts ...params.DeclOption) *params.Param[string] {
	p := params.String(name, value, help, opts...)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.nameParams = append(f.nameParams, p)
	return p
}

func (f *Framework[T]) priorityOf(c Component[T]) *params.Param[int] {
	return params.Int(f.spec.Name+"_"+c.Name+"_priority", c.Priority, min(c.Priority, math.MinInt16), max(c.Priority, math.MaxInt16),
		"components with a higher priority are tried first")
}

func (f *Framework[T]) aliasSynonyms(c Component[T]) {
	for _, synonym := range c.Synonyms {
		params.Alias(f.spec.Name+"_"+c.Name, f.spec.Name+"_"+synonym)
	}
}

// Can reports whether the component declares an ability.
func (c Component[T]) Can(a Ability) bool { return slices.Contains(c.Abilities, a) }

func (c Component[T]) clone() Component[T] {
	c.Synonyms, c.Params, c.Abilities = slices.Clone(c.Synonyms), slices.Clone(c.Params), slices.Clone(c.Abilities)
	return c
}

func find[T any](members []member[T], name string) (member[T], bool) {
	for _, m := range members {
		if m.Name == name || slices.Contains(m.Synonyms, name) {
			return m, true
		}
	}
	return member[T]{}, false
}
