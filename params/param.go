package params

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Decl is a parameter of any type. Only [*Param] implements it.
type Decl interface {
	// Name returns the parameter's full name.
	Name() string
	// Describe returns the parameter's declaration as text.
	Describe() Description
	// Value returns the parameter's value in s as text, and where it came from.
	Value(s *Set) Value

	declared() *declaration
	check(s *Set) error
}

// Description is a parameter's declaration in a form for people to read.
type Description struct {
	Name     string
	Type     string // int, size, bool, string, enum, duration or list
	Default  string
	Range    string   // what is allowed; empty if the type says it all
	Min, Max int64    // of an int, size or duration, both included
	Choices  []string // of an enum
	Help     string
	Synonyms []string // every other name that it answers to
	Secret   bool     // its default and its values are masked
	_        struct{}
}

// Value is what a parameter amounts to in one [Set].
type Value struct {
	Text   string // in a form that a source would accept, unless masked
	Origin Origin
	_      struct{}
}

// mask stands for a secret in anything that may be printed.
const mask = "********"

// declaration is the part of a Param that does not depend on its type.
type declaration struct {
	name     string
	typeName string
	allowed  string // Description.Range
	expect   string // completes "want ..." in an error
	min, max int64
	choices  []string
	help     string
	synonyms []string
	shared   []string // those of its synonyms that other parameters may have too
	meanings map[string]string
	secret   bool
}

// A DeclOption adds to a parameter's declaration.
type DeclOption func(*declaration)

// Synonyms gives a parameter other names, which work in every source.
func Synonyms(names ...string) DeclOption {
	return func(d *declaration) {
		for _, name := range names {
			d.synonyms = append(d.synonyms, mustName(name))
		}
	}
}

// Shared gives a parameter synonyms that others may have too, so that one name sets them all.
func Shared(names ...string) DeclOption {
	return func(d *declaration) {
		for _, name := range names {
			d.synonyms, d.shared = append(d.synonyms, mustName(name)), append(d.shared, mustName(name))
		}
	}
}

// Accepts lets a parameter take further values, each of which means one of its own. The keys are
// in lower case.
func Accepts(meanings map[string]string) DeclOption {
	return func(d *declaration) { d.meanings = meanings }
}

// Secret keeps a parameter's value out of every listing and error.
func Secret() DeclOption {
	return func(d *declaration) { d.secret = true }
}

// A Param is a named setting whose values have type T. Its constructors panic
// on a name that is not made of letters, digits and underscores.
type Param[T any] struct {
	decl   declaration
	def    T
	parse  func(text string) (value T, ok bool)
	format func(T) string
	clone  func(T) T // set when values of T share memory
}

func (p *Param[T]) named(name, help string, opts []DeclOption) *Param[T] {
	p.decl.name, p.decl.help = mustName(name), help
	for _, opt := range opts {
		opt(&p.decl)
	}
	return p
}

// Name returns the parameter's full name.
func (p *Param[T]) Name() string { return p.decl.name }

// Get returns the parameter's value in s. It gives the default in place of a
// bad value, which [Load] reports for parameters declared before it and
// [Set.Validate] for the rest. To see the errors of a nil s, use [Resolve].
func (p *Param[T]) Get(s *Set) T {
	v, _ := p.resolve(s)
	return v
}

func (p *Param[T]) resolve(s *Set) (T, Origin) {
	if e, ok := s.find(&p.decl); ok {
		if v, ok := p.read(e.Text); ok {
			return v, e.Origin
		}
	}
	if p.clone != nil {
		return p.clone(p.def), Origin{}
	}
	return p.def, Origin{}
}

func (p *Param[T]) read(text string) (T, bool) {
	return p.parse(cmp.Or(p.decl.meanings[strings.ToLower(strings.TrimSpace(text))], text))
}

// IsSet reports whether a source gives the parameter a value in s, even one
// equal to the default.
func (p *Param[T]) IsSet(s *Set) bool {
	_, ok := s.find(&p.decl)
	return ok
}

// Describe returns the parameter's declaration as text.
func (p *Param[T]) Describe() Description {
	return Description{
		Name:     p.decl.name,
		Type:     p.decl.typeName,
		Default:  p.show(p.def),
		Range:    p.decl.allowed,
		Min:      p.decl.min,
		Max:      p.decl.max,
		Choices:  slices.Clone(p.decl.choices),
		Help:     p.decl.help,
		Synonyms: table.namesOf(&p.decl)[1:],
		Secret:   p.decl.secret,
	}
}

// Value returns what Get would, as text, and where it came from.
func (p *Param[T]) Value(s *Set) Value {
	v, origin := p.resolve(s)
	return Value{Text: p.show(v), Origin: origin}
}

func (p *Param[T]) show(v T) string {
	text := p.format(v)
	if p.decl.secret && text != "" {
		return mask
	}
	return text
}

func (p *Param[T]) declared() *declaration { return &p.decl }

func (p *Param[T]) check(s *Set) error {
	e, ok := s.find(&p.decl)
	if !ok {
		return nil
	}
	if _, ok := p.read(e.Text); ok {
		return nil
	}
	name, shown := p.decl.name, fmt.Sprintf("%.80q", e.Text)
	if e.Name != name {
		name = fmt.Sprintf("%s (%s)", e.Name, name)
	}
	if p.decl.secret {
		shown = mask
	}
	return fmt.Errorf("%s: bad value %s for parameter %s: want %s", e.Origin, shown, name, p.decl.expect)
}

const maxNameLen = 200

var separators = strings.NewReplacer("-", "_", ".", "_")

// cleanName returns the one spelling of name that tables hold, and whether it
// is a possible name at all.
func cleanName(name string) (string, bool) {
	name = strings.ToLower(strings.TrimSpace(name))
	if name == "" || len(name) > maxNameLen || name[0] < 'a' || name[0] > 'z' {
		return "", false
	}
	name = separators.Replace(name)
	foreign := func(c byte) bool { return c != '_' && (c < 'a' || c > 'z') && (c < '0' || c > '9') }
	if slices.ContainsFunc([]byte(name), foreign) {
		return "", false
	}
	return name, true
}

var nameRule = fmt.Sprintf("a name is a letter, then letters, digits and underscores, %d at most", maxNameLen)

func mustName(name string) string {
	clean, ok := cleanName(name)
	if !ok {
		panic(fmt.Sprintf("params: bad name %q: %s", name, nameRule))
	}
	return clean
}
