package conformance

import (
	"fmt"
	"strings"
	"time"

	"github.com/gomca/gomca/params"
)

// Settings returns the value of each declared parameter that set does not leave
// at its default, by name and in a form for [params.With]. The suites read no
// file and no variable, so this is how a command hands them its own settings.
// Secrets are not masked.
func Settings(set *params.Set) map[string]string {
	all := map[string]string{}
	for _, decl := range params.Declared() {
		value := decl.Value(set)
		if value.Origin.Source == params.SourceDefault {
			continue
		}
		if decl.Describe().Secret {
			value.Text = unmasked(decl, set)
		}
		all[decl.Name()] = value.Text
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
