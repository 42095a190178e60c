package plugin

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/plugin/internal/wire"
	"github.com/gomca/gomca/params"
)

var (
	parameterName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,199}$`)
	declaring     sync.Mutex
)

// declare makes a parameter like one that a plugin has described, so that the host can check
// and list its value. Several executables may describe one name, and the first is declared.
func declare(d *wire.Parameter) (params.Decl, error) {
	for _, name := range append([]string{d.GetName()}, d.GetSynonyms()...) {
		if !parameterName.MatchString(name) {
			return nil, fmt.Errorf("bad parameter name %.80q: want a lower-case letter, then up to 199 more, digits or underscores", name)
		}
	}
	declaring.Lock()
	defer declaring.Unlock()
	opts := []params.DeclOption{params.Synonyms(slices.DeleteFunc(slices.Clone(d.GetSynonyms()), func(synonym string) bool {
		owner := params.Lookup(synonym)
		return owner != nil && owner.Name() != d.GetName()
	})...)}
	if d.GetSecret() {
		opts = append(opts, params.Secret())
	}
	p, err := newParameter(d, opts)
	if err == nil && params.Lookup(p.Name()) == nil {
		params.Declare(p)
	}
	return p, err
}

func newParameter(d *wire.Parameter, opts []params.DeclOption) (params.Decl, error) {
	// The default comes as text, which a parameter of its type and of any range reads.
	const def = "default_of_a_plugins_parameter"
	set, err := params.Load(params.Isolated(), params.With(def, d.GetDefault()))
	if err != nil {
		return nil, err
	}
	name, help, lo, hi := d.GetName(), d.GetHelp(), d.GetMin(), d.GetMax()
	switch d.GetType() {
	case "int":
		return params.Int(name, params.Int(def, 0, math.MinInt, math.MaxInt, "").Get(set), int(lo), int(hi), help, opts...), nil
	case "size":
		return params.Size(name, params.Size(def, 0, math.MinInt, math.MaxInt, "").Get(set), int(lo), int(hi), help, opts...), nil
	case "duration":
		value := params.Duration(def, 0, math.MinInt64, math.MaxInt64, "").Get(set)
		return params.Duration(name, value, time.Duration(lo), time.Duration(hi), help, opts...), nil
	case "bool":
		return params.Bool(name, params.Bool(def, false, "").Get(set), help, opts...), nil
	case "list":
		return params.List(name, params.List(def, nil, "").Get(set), help, opts...), nil
	case "enum":
		return params.Enum(name, d.GetDefault(), d.GetChoices(), help, opts...), nil
	case "string":
		return params.String(name, d.GetDefault(), help, opts...), nil
	}
	return nil, fmt.Errorf("parameter %s has the type %.40q, which this version of gomca lacks", name, d.GetType())
}
