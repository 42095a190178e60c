package params

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Source is a kind of place that values come from.
type Source int

// The kinds of source, from lowest precedence to highest.
const (
	SourceDefault Source = iota
	SourceFile
	SourceKoanf
	SourceEnvironment
	SourceFlag
	SourceCode
)

// String returns default, file, koanf, environment, flag or code.
func (s Source) String() string {
	names := [...]string{"default", "file", "koanf", "environment", "flag", "code"}
	if s < 0 || int(s) >= len(names) {
		return fmt.Sprintf("Source(%d)", int(s))
	}
	return names[s]
}

// Origin says where a value was written. The zero Origin is the default.
type Origin struct {
	Source Source
	Name   string // the file's path, the koanf key or the variable's name
	Line   int    // in a file, from 1
	_      struct{}
}

// String returns "default", "path:line", the key, the variable's name, "--mca" or
// "params.With".
func (o Origin) String() string {
	switch o.Source {
	case SourceFile:
		return fmt.Sprintf("%s:%d", o.Name, o.Line)
	case SourceKoanf:
		return "koanf key " + o.Name
	case SourceEnvironment:
		return o.Name
	case SourceFlag:
		return "--mca"
	case SourceCode:
		return "params.With"
	default:
		return o.Source.String()
	}
}

// An entry is one setting as the user wrote it. It is the value that koanf holds under the
// cleaned name, and has exported fields because koanf copies it.
type entry struct {
	Name, Text string
	Origin     Origin
	Order      int // rises with precedence, over all sources
}

// A Set is an immutable snapshot of every source. The zero Set has only defaults.
type Set struct {
	entries  map[string]entry // the highest for each name
	isolated bool
}

// Isolated reports whether s was loaded with [Isolated]. Whoever would take
// something else from the environment on its behalf should then refrain.
func (s *Set) Isolated() bool { return s != nil && s.isolated }

// find returns the entry that decides d's value, or false for the default.
func (s *Set) find(d *declaration) (entry, bool) {
	if s == nil {
		var err error
		if s, err = gather(nil); err != nil {
			return entry{}, false
		}
	}
	var best entry
	for _, name := range table.namesOf(d) {
		// Variables have no order, so among them the first of d's names holds.
		if e := s.entries[name]; e.Order > best.Order && (e.Origin.Source != SourceEnvironment || best.Origin.Source != SourceEnvironment) {
			best = e
		}
	}
	return best, strings.TrimSpace(best.Text) != ""
}

// checkValues reports the bad value of each declared parameter that has one.
func (s *Set) checkValues() error {
	var errs []error
	for _, d := range Declared() {
		errs = append(errs, d.check(s))
	}
	return errors.Join(errs...)
}

// Format prints the names in s and never their values, which may be secret.
func (s *Set) Format(f fmt.State, _ rune) {
	var names []string
	if s != nil {
		names = slices.Sorted(maps.Keys(s.entries))
	}
	fmt.Fprintf(f, "params.Set%v", names)
}
