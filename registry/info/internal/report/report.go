// Package report gathers and prints what gomca info shows.
package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// general stands in for a framework's name, for the parameters that have none.
const general = "general"

// Report is the state of the program's components and parameters. Its JSON
// form is an interface: fields may be added, and lists are never null.
type Report struct {
	Frameworks []Framework `json:"frameworks"`
	Parameters []Parameter `json:"parameters"` // those of no framework
	Unused     []Unused    `json:"unused"`

	selection bool // Parameters are from all frameworks
}

// Framework is one framework, with its components in order of priority.
type Framework struct {
	Name       string      `json:"name"`
	Synonyms   []string    `json:"synonyms"`
	Help       string      `json:"help"`
	Version    int         `json:"version"`
	Error      string      `json:"error,omitempty"` // what is wrong with its list
	Parameters []Parameter `json:"parameters"`
	Components []Component `json:"components"`
}

// Component is one component.
type Component struct {
	Name       string             `json:"name"`
	Synonyms   []string           `json:"synonyms"`
	Help       string             `json:"help"`
	Priority   int                `json:"priority"`
	Available  bool               `json:"available"`
	Reason     string             `json:"reason,omitempty"` // why it is not available
	Selected   bool               `json:"selected"`
	Abilities  []registry.Ability `json:"abilities"`
	Notes      []string           `json:"notes"`
	Parameters []Parameter        `json:"parameters"`
}

// Parameter is one parameter. A secret's value is masked.
type Parameter struct {
	Name     string   `json:"name"`
	Type     string   `json:"type"`
	Value    string   `json:"value"`
	Source   string   `json:"source"` // the kind of source
	Origin   string   `json:"origin"` // the place in it
	Default  string   `json:"default"`
	Range    string   `json:"range,omitempty"`
	Help     string   `json:"help"`
	Synonyms []string `json:"synonyms"`
	Secret   bool     `json:"secret,omitempty"`
}

// Unused is a setting that has no effect.
type Unused struct {
	Name    string `json:"name"`
	Origin  string `json:"origin"`
	Nearest string `json:"nearest,omitempty"`
	Message string `json:"message"`
}

// Collect reports on everything under set, or on the framework and the
// component that are not empty. Either may be a synonym, in any case.
func Collect(set *params.Set, framework, component string) (*Report, error) {
	infos, err := registry.Describe(set)
	if err != nil {
		return nil, err
	}
	r := &Report{Frameworks: []Framework{}, Parameters: []Parameter{}, Unused: []Unused{}}
	loose := looseParams(infos)
	for _, info := range infos {
		// A framework's package may declare more than its Spec lists.
		loose = slices.DeleteFunc(loose, func(d params.Decl) bool {
			ours := strings.HasPrefix(d.Name(), info.Name+"_")
			if ours {
				info.Params = append(info.Params, d)
			}
			return ours
		})
		r.Frameworks = append(r.Frameworks, describeFramework(set, info))
	}
	r.Parameters = describeParams(set, loose)
	for _, u := range set.Unused() {
		r.Unused = append(r.Unused, Unused{u.Name, u.Origin.String(), u.Nearest, u.String()})
	}
	if !set.Isolated() {
		r.Unused = append(r.Unused, openMPIVariables()...)
	}
	if err := r.narrow(strings.ToLower(framework), strings.ToLower(component)); err != nil {
		return nil, err
	}
	return r, nil
}

// looseParams returns the declared parameters that no framework or component lists.
func looseParams(infos []registry.FrameworkInfo) []params.Decl {
	var owned []params.Decl
	for _, f := range infos {
		owned = append(owned, f.Params...)
		for _, c := range f.Components {
			owned = append(owned, c.Params...)
		}
	}
	// By name: a plugin's components are made anew for each set.
	return slices.DeleteFunc(params.Declared(), func(d params.Decl) bool {
		return slices.ContainsFunc(owned, func(o params.Decl) bool { return o.Name() == d.Name() })
	})
}

func describeFramework(set *params.Set, info registry.FrameworkInfo) Framework {
	f := Framework{
		Name:       info.Name,
		Synonyms:   notNil(info.Synonyms),
		Help:       info.Help,
		Version:    info.Version,
		Error:      errorText(info.Err),
		Parameters: describeParams(set, info.Params),
		Components: []Component{},
	}
	for _, c := range info.Components {
		f.Components = append(f.Components, Component{
			Name:       c.Name,
			Synonyms:   notNil(c.Synonyms),
			Help:       c.Help,
			Priority:   c.Priority,
			Available:  c.Unavailable == nil,
			Reason:     errorText(c.Unavailable),
			Selected:   c.Selected,
			Abilities:  notNil(c.Abilities),
			Notes:      notNil(c.Notes),
			Parameters: describeParams(set, c.Params),
		})
	}
	return f
}

func describeParams(set *params.Set, decls []params.Decl) []Parameter {
	out := make([]Parameter, len(decls))
	for i, decl := range decls {
		d, v := decl.Describe(), decl.Value(set)
		out[i] = Parameter{
			Name:     d.Name,
			Type:     d.Type,
			Value:    v.Text,
			Source:   v.Origin.Source.String(),
			Origin:   v.Origin.String(),
			Default:  d.Default,
			Range:    d.Range,
			Help:     d.Help,
			Synonyms: notNil(d.Synonyms),
			Secret:   d.Secret,
		}
	}
	return out
}

func notNil[T any](s []T) []T { return append([]T{}, s...) }

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// narrow drops whatever lies outside the named framework and component.
func (r *Report) narrow(framework, component string) error {
	switch {
	case framework == "":
		return nil
	case framework == general && component != "":
		return fmt.Errorf("%s has parameters but no components; leave out %q", general, component)
	case framework == general:
		r.Frameworks = []Framework{}
		return nil
	}
	var names []string
	for _, f := range r.Frameworks {
		if f.Name == framework || slices.Contains(f.Synonyms, framework) {
			err := f.narrow(component)
			r.Frameworks, r.Parameters = []Framework{f}, []Parameter{}
			return err
		}
		names = append(names, f.Name)
	}
	for _, f := range r.Frameworks {
		if component == "" && slices.ContainsFunc(f.Components, func(c Component) bool { return c.Name == framework }) {
			return r.narrow(f.Name, framework)
		}
	}
	if component == "" && r.keepNamed(strings.NewReplacer("-", "_", ".", "_").Replace(strings.TrimPrefix(framework, "gomca_"))) {
		return nil
	}
	return fmt.Errorf("no framework, component or parameter is named %q; try one of: %s", framework, strings.Join(append(names, general), ", "))
}

// keepNamed keeps the parameters that answer to a name, or else those that have it in one of
// theirs. It reports whether there are any.
func (r *Report) keepNamed(name string) bool {
	r.KeepParameters(func(p Parameter) bool {
		return slices.ContainsFunc(append(p.Synonyms, p.Name), func(own string) bool { return strings.Contains(own, name) })
	})
	if params.Lookup(name) != nil {
		r.KeepParameters(func(p Parameter) bool { return p.Name == name || slices.Contains(p.Synonyms, name) })
	}
	return len(r.Parameters) > 0
}

// KeepParameters turns the report into one list of the parameters that keep accepts.
func (r *Report) KeepParameters(keep func(Parameter) bool) {
	for _, f := range r.Frameworks {
		r.Parameters = append(r.Parameters, f.Parameters...)
		for _, c := range f.Components {
			r.Parameters = append(r.Parameters, c.Parameters...)
		}
	}
	r.Frameworks, r.Parameters = []Framework{}, slices.DeleteFunc(r.Parameters, func(p Parameter) bool { return !keep(p) })
	r.selection = true
}

func (f *Framework) narrow(component string) error {
	if component == "" {
		return nil
	}
	var names []string
	for _, c := range f.Components {
		if c.Name == component || slices.Contains(c.Synonyms, component) {
			f.Components = []Component{c}
			return nil
		}
		names = append(names, c.Name)
	}
	return fmt.Errorf("no %s component is named %q; there are: %s", f.Name, component, cmp.Or(strings.Join(names, ", "), "none"))
}

// WriteJSON writes the report as one JSON object.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}
