package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// componentArgs takes a component as FRAMEWORK/NAME or as two words. It returns the words.
func componentArgs(args []string) []string {
	if len(args) == 0 {
		return nil
	}
	return append(strings.SplitN(args[0], "/", 2), args[1:]...)
}

// complete offers parameters and their values after --mca, and otherwise whatever operands gives. If
// that is nil, the shell offers files.
func complete(operands func([]registry.FrameworkInfo) []cobra.Completion) cobra.CompletionFunc {
	return func(_ *cobra.Command, args []string, word string) ([]cobra.Completion, cobra.ShellCompDirective) {
		frameworks, _ := registry.Describe(nil) // with bad settings there is nothing to offer
		args = append([]string{"", ""}, args...)
		var offers []cobra.Completion
		switch last := len(args) - 1; {
		case args[last] == "--mca":
			offers = parameterNames()
		case args[last-1] == "--mca" && !strings.Contains(args[last], "="):
			offers = values(frameworks, args[last], word)
		case operands == nil || args[last] == "--config":
			return nil, cobra.ShellCompDirectiveDefault
		default:
			offers = operands(frameworks)
		}
		return slices.DeleteFunc(offers, func(offer string) bool { return !strings.HasPrefix(offer, word) }), cobra.ShellCompDirectiveNoFileComp
	}
}

func parameterNames() (names []cobra.Completion) {
	for _, decl := range params.Declared() {
		d := decl.Describe()
		for _, name := range append(d.Synonyms, d.Name) {
			names = append(names, cobra.CompletionWithDesc(name, d.Help))
		}
	}
	return names
}

// values returns what may follow a parameter's name. Word may begin a list of components.
func values(frameworks []registry.FrameworkInfo, name, word string) (offers []cobra.Completion) {
	decl := params.Lookup(name)
	if decl == nil {
		return nil
	}
	for _, f := range frameworks {
		for _, c := range f.Components {
			if f.Name == decl.Name() {
				offers = append(offers, word[:strings.LastIndexAny(word, ",^")+1]+c.Name)
			}
		}
	}
	return append(offers, decl.Describe().Choices...)
}

func componentNames(frameworks []registry.FrameworkInfo) (names []cobra.Completion) {
	for _, f := range frameworks {
		for _, c := range f.Components {
			names = append(names, cobra.CompletionWithDesc(f.Name+"/"+c.Name, c.Help))
		}
	}
	return names
}
