package params

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/knadh/koanf/v2"
)

// Source is a kind of place that values come from.
type Source int

// The kinds of source, from lowest precedence to highest.
const (
	SourceDefault Source = iota
	SourceFile
	SourceEnvironment
	SourceFlag
	SourceCode
)

// String returns default, file, environment, flag or code.
func (s Source) String() string {
	names := [...]string{"default", "file", "environment", "flag", "code"}
	if s < 0 || int(s) >= len(names) {
		return fmt.Sprintf("Source(%d)", int(s))
	}
	return names[s]
}

// Origin says where a value was written. The zero Origin is the default.
type Origin struct {
	Source Source
	Name   string // the file's path or the variable's name
	Line   int    // in a file, from 1
	_      struct{}
}

// String returns "default", "path:line", the variable's name, "--mca" or
// "params.With".
func (o Origin) String() string {
	switch o.Source {
	case SourceFile:
		return fmt.Sprintf("%s:%d", o.Name, o.Line)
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

// An entry is one setting as the user wrote it, with its name cleaned.
type entry struct {
	name, text string
	origin     Origin
}

// A Set is an immutable snapshot of every source. The zero Set has only defaults.
type Set struct {
	entries  []entry        // in rising order of precedence
	winners  map[string]int // for each name, the index of its highest entry
	isolated bool
}

// Isolated reports whether s was loaded with [Isolated]. Whoever would take
// something else from the environment on its behalf should then refrain.
func (s *Set) Isolated() bool { return s != nil && s.isolated }

// layer gives koanf one source as flat keys. The values are indexes into
// Set.entries, which is how a setting keeps its origin through the merge.
type layer map[string]any

func (l layer) Read() (map[string]any, error) { return l, nil }
func (layer) ReadBytes() ([]byte, error)      { return nil, errors.ErrUnsupported }

// merge layers sources, lowest first.
func merge(sources [][]entry) (*Set, error) {
	s := &Set{winners: map[string]int{}}
	k := koanf.New(".") // no clean name has a dot
	for _, source := range sources {
		l := layer{}
		for _, e := range source {
			l[e.name] = len(s.entries)
			s.entries = append(s.entries, e)
		}
		if err := k.Load(l, nil); err != nil {
			return nil, fmt.Errorf("merging parameters: %w", err)
		}
	}
	for _, name := range k.Keys() {
		s.winners[name] = k.Int(name)
	}
	return s, nil
}

// find returns the entry that decides d's value, or false for the default.
func (s *Set) find(d *declaration) (entry, bool) {
	if s == nil {
		var err error
		if s, err = gather(nil); err != nil {
			return entry{}, false
		}
	}
	best := -1
	for _, name := range table.namesOf(d) {
		i, ok := s.winners[name]
		if !ok || i < best {
			continue
		}
		// Variables have no order, so the first of d's names holds.
		if best >= 0 && s.entries[best].origin.Source == SourceEnvironment && s.entries[i].origin.Source == SourceEnvironment {
			continue
		}
		best = i
	}
	if best < 0 || strings.TrimSpace(s.entries[best].text) == "" {
		return entry{}, false
	}
	return s.entries[best], true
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
		for name := range s.winners {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	fmt.Fprintf(f, "params.Set%v", names)
}
