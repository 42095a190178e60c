package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gomca/gomca/cmd/gomca/internal/mcaflag"
	_ "github.com/gomca/gomca/framework/comm" // declares the job's parameters
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
	"github.com/gomca/gomca/registry/info"
)

func newInfoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "info [FRAMEWORK[/NAME] | PARAMETER]",
		Short: "Show components and parameters",
		Long: `Show each component, whether it can run here and why not, and each
parameter's value, source, default and help. In place of a framework,
"general" shows the parameters that belong to none. A parameter's name, or
part of one, shows the parameters that answer to it.

The exit status is 1 if a setting would stop a program from starting.`,
		Example: `  gomca info
  gomca info transport/vader --mca transport ^sm
  gomca info leave_pinned
  gomca info --changed
  gomca info --json --config job.yaml`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	changed := cmd.Flags().Bool("changed", false, "show only the parameters that something has set")
	mca := mcaflag.Add(cmd)
	cmd.ValidArgsFunction = complete(func(frameworks []registry.FrameworkInfo) []cobra.Completion {
		return append(componentNames(frameworks), parameterNames()...)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := mca.Parse(args)
		if err != nil {
			return err
		}
		args = componentArgs(args)
		if len(args) > 2 {
			return fmt.Errorf("info takes at most a framework and a component, but got %q", args)
		}
		set, err := params.Load(mca.Options()...)
		if err != nil {
			return err
		}
		args = append(args, "", "")
		return info.Write(cmd.OutOrStdout(), set, info.Query{Framework: args[0], Component: args[1], Changed: *changed, JSON: *asJSON})
	}
	return cmd
}
