// Package conform runs a conformance suite for gomca conform. The program must
// call transporttest.ServePeer before [Run].
package conform

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
	"github.com/gomca/gomca/testsuite/cachetest"
	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/pooltest"
	"github.com/gomca/gomca/testsuite/transporttest"
)

// A Request is what the command line asks for.
type Request struct {
	Component string // FRAMEWORK/NAME
	Run       string // a regular expression for the names of cases
	JSON      bool
	Params    []params.Option
}

type notRunError struct{ error }

func (e notRunError) Unwrap() error { return e.error }
func (notRunError) ExitCode() int   { return 2 }

// NotRun gives err the exit status which says that no case was run.
func NotRun(err error) error { return notRunError{err} }

// Run checks the component and writes the report to w. The error matches
// [conformance.ErrFailed] if a case failed.
func Run(ctx context.Context, w io.Writer, request Request) error {
	pattern, err := regexp.Compile(request.Run)
	if err != nil {
		return NotRun(fmt.Errorf("--run: %w", err))
	}
	set, err := params.Load(request.Params...)
	if err != nil {
		return NotRun(err)
	}
	frameworks, err := registry.Describe(set) // by now plugins have declared their parameters
	if err = errors.Join(err, set.Validate()); err != nil {
		return NotRun(err)
	}
	framework, name, err := find(frameworks, request.Component)
	if err != nil {
		return NotRun(err)
	}
	r := &report{Framework: framework, Component: name}
	if !request.JSON {
		r.progress = w
	}
	err = suites[framework](conformance.Only(ctx, pattern), name, r.add, settings(set))
	switch {
	case err != nil && !errors.Is(err, conformance.ErrFailed):
		return NotRun(err)
	case request.JSON:
		return errors.Join(err, r.writeJSON(w))
	}
	return errors.Join(err, r.writeSummary(w))
}

type (
	setting struct{ name, value string }
	suite   func(ctx context.Context, name string, report func(conformance.Result), settings []setting) error
)

var suites = map[string]suite{
	"cache":     adapt(cachetest.Check, params.With),
	"pool":      adapt(pooltest.Check, params.With),
	"transport": adapt(transporttest.Check, transporttest.WithParam),
}

// adapt hides the type of a suite's options.
func adapt[O any](check func(context.Context, string, func(conformance.Result), ...O) error, with func(name, value string) O) suite {
	return func(ctx context.Context, name string, report func(conformance.Result), settings []setting) error {
		opts := make([]O, len(settings))
		for i, s := range settings {
			opts[i] = with(s.name, s.value)
		}
		return check(ctx, name, report, opts...)
	}
}

// settings returns every value that a source gave, since the suites read no
// source themselves.
func settings(set *params.Set) (all []setting) {
	for _, decl := range params.Declared() {
		value := decl.Value(set)
		if value.Origin.Source == params.SourceDefault {
			continue
		}
		if decl.Describe().Secret {
			value.Text = unmasked(decl, set)
		}
		all = append(all, setting{decl.Name(), value.Text})
	}
	return all
}

func unmasked(decl params.Decl, set *params.Set) string {
	switch p := decl.(type) {
	case *params.Param[string]:
		return p.Get(set)
	case *params.Param[[]string]:
		return strings.Join(p.Get(set), ",")
	case *params.Param[int]:
		return fmt.Sprint(p.Get(set))
	case *params.Param[bool]:
		return fmt.Sprint(p.Get(set))
	case *params.Param[time.Duration]:
		return p.Get(set).String()
	}
	return decl.Value(set).Text
}

// find turns FRAMEWORK/NAME, in which either may be a synonym, into the proper
// names. An unknown NAME is left to the suite, whose error lists those present
// and says why a plugin was refused.
func find(frameworks []registry.FrameworkInfo, target string) (framework, name string, err error) {
	framework, name, _ = strings.Cut(strings.ToLower(target), "/")
	var present []string
	for _, f := range frameworks {
		if suites[f.Name] == nil {
			continue
		}
		wanted := name != "" && (f.Name == framework || slices.Contains(f.Synonyms, framework))
		for _, c := range f.Components {
			present = append(present, f.Name+"/"+c.Name)
			if wanted && slices.Contains(c.Synonyms, name) {
				name = c.Name
			}
		}
		if wanted {
			return f.Name, name, nil
		}
	}
	slices.Sort(present)
	problem := fmt.Sprintf("%q names no pool, cache or transport", target)
	if target == "" {
		problem = "conform needs a component"
	}
	return "", "", fmt.Errorf("%s; give FRAMEWORK/NAME, one of %s", problem, strings.Join(present, ", "))
}
