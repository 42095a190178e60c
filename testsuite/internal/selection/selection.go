// Package selection carries, in a context, which conformance cases are to run.
package selection

import (
	"context"
	"regexp"
)

type key struct{}

// With selects the cases whose names match pattern, or all if it is nil.
func With(ctx context.Context, pattern *regexp.Regexp) context.Context {
	return context.WithValue(ctx, key{}, pattern)
}

// Has reports whether the named case is selected.
func Has(ctx context.Context, name string) bool {
	pattern, _ := ctx.Value(key{}).(*regexp.Regexp)
	return pattern == nil || pattern.MatchString(name)
}
