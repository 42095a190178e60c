// Package info prints what the command "gomca info" does, for the program that
// calls it. So a program can offer the same report from a flag of its own.
package info

import (
	"errors"
	"io"

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
	"github.com/gomca/gomca/registry/info/internal/report"
)

// A Query narrows and shapes a report. The zero value asks for everything, as text.
type Query struct {
	// Framework is a framework's name, or "general" for the parameters of none.
	// Component is the name of one of its components. Without one, Framework
	// may instead be a parameter's name, or part of one.
	Framework, Component string
	// Changed asks only for the parameters that something has set.
	Changed bool
	// JSON asks for a form to which later versions only add fields.
	JSON bool

	_ struct{}
}

// Write reports on the components and parameters under set; nil means
// [params.Load]. If a setting would stop a program from starting, it writes the
// report all the same and then returns that error.
func Write(w io.Writer, set *params.Set, q Query) error {
	set, err := params.Resolve(set)
	if err != nil {
		return err
	}
	r, err := report.Collect(set, q.Framework, q.Component)
	if err != nil {
		return err
	}
	if q.Changed {
		r.KeepParameters(func(p report.Parameter) bool { return p.Source != params.SourceDefault.String() })
	}
	write := r.WriteText
	if q.JSON {
		write = r.WriteJSON
	}
	return errors.Join(write(w), registry.Validate(set), registry.CheckSelections(set))
}
