package registry_test

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// A framework's package makes the registry for its constructor type.
type constructor func() *strings.Replacer

var filters = registry.New[constructor](registry.Spec{Name: "filter", Version: 1})

// Each component's package registers itself.
func init() {
	filters.Register(registry.Component[constructor]{
		Name: "plain", Priority: 10,
		New: func() *strings.Replacer { return strings.NewReplacer() },
	})
	filters.Register(registry.Component[constructor]{
		Name: "loud", Priority: 20,
		New: func() *strings.Replacer { return strings.NewReplacer(".", "!") },
	})
	filters.Register(registry.Component[constructor]{
		Name: "gpu", Priority: 30,
		Check: func(*params.Set) error { return errors.New("no device") },
	})
}

func Example() {
	for _, list := range []string{"", "^loud", "gpu"} {
		set, err := params.Load(params.Isolated(), params.With("filter", list))
		if err != nil {
			fmt.Println(err)
			return
		}
		chosen, err := filters.Select(set)
		if err != nil {
			fmt.Println(errors.Is(err, registry.ErrUnavailable))
			continue
		}
		fmt.Println(chosen[0].Name, chosen[0].New().Replace("Hello."))
	}
	// Output:
	// loud Hello!
	// plain Hello.
	// true
}
