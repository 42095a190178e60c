package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gomca/gomca/cmd/gomca/internal/mcaflag"
	_ "github.com/gomca/gomca/framework/comm" // declares the job's parameters
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry/info"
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
		args = append(args, "", "")
		return info.Write(cmd.OutOrStdout(), set, info.Query{Framework: args[0], Component: args[1], JSON: *asJSON})
	}
	return cmd
}
