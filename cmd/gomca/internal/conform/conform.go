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

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
	"github.com/gomca/gomca/testsuite/cachetest"
	"github.com/gomca/gomca/testsuite/colltest"
	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/pooltest"
	"github.com/gomca/gomca/testsuite/registrartest"
	"github.com/gomca/gomca/testsuite/singlecopytest"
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
	var opts []params.Option
	for param, value := range conformance.Settings(set) {
		opts = append(opts, params.With(param, value))
	}
	err = suites[framework](conformance.Only(ctx, pattern), name, r.add, opts...)
	switch {
	case err != nil && !errors.Is(err, conformance.ErrFailed):
		return NotRun(err)
	case request.JSON:
		return errors.Join(err, r.writeJSON(w))
	}
	return errors.Join(err, r.writeSummary(w))
}

var suites = map[string]func(context.Context, string, func(conformance.Result), ...params.Option) error{
	"cache":      cachetest.Check,
	"coll":       colltest.Check,
	"pool":       pooltest.Check,
	"registrar":  registrartest.Check,
	"singlecopy": singlecopytest.Check,
	"transport":  transporttest.Check,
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
	problem := fmt.Sprintf("%q names no component", target)
	if target == "" {
		problem = "conform needs a component"
	}
	return "", "", fmt.Errorf("%s; give FRAMEWORK/NAME, one of %s", problem, strings.Join(present, ", "))
}
