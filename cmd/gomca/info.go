package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gomca/gomca/cmd/gomca/internal/info"
	"github.com/gomca/gomca/cmd/gomca/internal/mcaflag"
	_ "github.com/gomca/gomca/framework/comm" // declares the job's parameters
	"github.com/gomca/gomca/params"
)

func newInfoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "info [framework [component]]",
		Short: "Show components and parameters",
		Long: `Show each component, whether it can run here and why not, and each
parameter's value, source, default and help. In place of a framework,
"general" shows the parameters that belong to none.

The exit status is 1 if a setting would stop a program from starting.`,
		Example: `  gomca info
  gomca info transport vader --mca transport ^sm
  gomca info --json --config job.yaml`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	mca := mcaflag.Add(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := mca.Parse(args)
		if err != nil {
			return err
		}
		if len(args) > 2 {
			return fmt.Errorf("info takes at most a framework and a component, but got %q", args)
		}
		set, err := params.Load(mca.Options()...)
		if err != nil {
			return err
		}
		var framework, component string
		if len(args) > 0 {
			framework = args[0]
		}
		if len(args) > 1 {
			component = args[1]
		}
		report, err := info.Collect(set, framework, component)
		if err != nil {
			return err
		}
		write := report.WriteText
		if *asJSON {
			write = report.WriteJSON
		}
		return errors.Join(write(cmd.OutOrStdout()), set.Validate(), report.Err())
	}
	return cmd
}
