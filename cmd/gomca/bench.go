package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gomca/gomca/cmd/gomca/internal/bench"
	"github.com/gomca/gomca/cmd/gomca/internal/mcaflag"
	"github.com/gomca/gomca/params"
)

// benchRankFlag is the hidden flag with which the command starts itself as a rank.
const benchRankFlag = "as-rank"

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure latency and bandwidth beside a Unix socket's",
		Long: `Bench starts two ranks, bound to a core each where that is possible, and for a
few seconds passes messages of 8 B to 4 MiB between them: through gomca on
ordinary slices and on Alloc memory, and through a Unix socket. It checks the
bytes, and prints latency, bandwidth, and the transport and copy path used.`,
		Example: `  gomca bench
  gomca bench --mca transport self,sm --json`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print the results as JSON")
	asRank := cmd.Flags().Bool(benchRankFlag, false, "be one of the two ranks")
	cmd.Flags().Lookup(benchRankFlag).Hidden = true
	mca := mcaflag.Add(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := mca.Parse(args)
		if err != nil {
			return err
		}
		if len(args) > 0 {
			return fmt.Errorf("bench takes no arguments, but got %q (see gomca bench --help)", args[0])
		}
		if *asRank {
			return bench.Rank(cmd.Context(), cmd.OutOrStdout(), bench.Budget)
		}
		report, err := runBench(cmd, mca.Options())
		if err != nil {
			return err
		}
		if *asJSON {
			return report.WriteJSON(cmd.OutOrStdout())
		}
		return report.WriteTable(cmd.OutOrStdout())
	}
	return cmd
}

func runBench(cmd *cobra.Command, opts []params.Option) (*bench.Report, error) {
	// A bad value is reported once, here, rather than by each rank.
	if _, err := params.Load(opts...); err != nil {
		return nil, err
	}
	env, err := params.Environ(opts...)
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("bench: finding this program, to start it as the ranks: %w", err)
	}
	cfg := bench.Config{Program: self, Args: []string{cmd.Name(), "--" + benchRankFlag}, Env: env, Stderr: cmd.ErrOrStderr()}
	if f, ok := cfg.Stderr.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		cfg.Progress = f
	}
	return bench.Run(cmd.Context(), cfg)
}
