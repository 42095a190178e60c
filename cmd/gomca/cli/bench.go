package cli

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gomca/gomca/cmd/gomca/internal/bench"
	"github.com/gomca/gomca/cmd/gomca/internal/mcaflag"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// benchRankFlag is the hidden flag with which the command starts itself as a rank.
const benchRankFlag = "as-rank"

// benchSelectors has the parameter by which a job uses each framework's components.
var benchSelectors = map[string]string{"transport": "transport", "pool": "comm_pool", "cache": "rcache_name", "singlecopy": "singlecopy"}

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench [FRAMEWORK/NAME]",
		Short: "Measure latency and bandwidth beside a Unix socket's",
		Long: `Bench starts two ranks, bound to a core each where that is possible, and for a
few seconds passes messages of 8 B to 4 MiB between them: through gomca on
ordinary slices and on Alloc memory, and through a Unix socket. It checks the
bytes, and prints latency, bandwidth, and the transport and copy path used.

Name a transport, pool, cache or singlecopy component to measure with that one.`,
		Example: `  gomca bench
  gomca bench transport/sm --json`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print the results as JSON")
	asRank := cmd.Flags().Bool(benchRankFlag, false, "be one of the two ranks")
	cmd.Flags().Lookup(benchRankFlag).Hidden = true
	budget := cmd.Flags().Duration("time", bench.Budget, "how long to measure")
	mca := mcaflag.Add(cmd)
	cmd.ValidArgsFunction = complete(componentNames)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := mca.Parse(args)
		if err != nil {
			return err
		}
		if *asRank {
			return bench.Rank(cmd.Context(), cmd.OutOrStdout(), *budget)
		}
		opts := mca.Options()
		if words := componentArgs(args); len(words) == 2 && benchSelectors[words[0]] != "" {
			opts = append(opts, params.Flag(benchSelectors[words[0]], words[1]))
		} else if len(words) > 0 {
			return fmt.Errorf("bench takes one transport, pool, cache or singlecopy component, such as transport/sm, but got %q", args)
		}
		report, err := runBench(cmd, opts, *budget)
		if err != nil {
			return err
		}
		report.Component = strings.Join(componentArgs(args), " ")
		if report.Busy() {
			fmt.Fprintln(cmd.ErrOrStderr(), "gomca: warning: the ranks often had to wait for a processor, so these figures are too slow; run bench on an idle machine with two cores")
		}
		if *asJSON {
			return report.WriteJSON(cmd.OutOrStdout())
		}
		return report.WriteTable(cmd.OutOrStdout())
	}
	return cmd
}

func runBench(cmd *cobra.Command, opts []params.Option, budget time.Duration) (*bench.Report, error) {
	// A bad value is reported once, here, rather than by each rank.
	set, err := params.Load(opts...)
	if err == nil {
		err = registry.CheckSelections(set)
	}
	if err != nil {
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
	cfg := bench.Config{Program: self, Args: []string{cmd.Name(), "--" + benchRankFlag, "--time", budget.String()}, Time: budget, Env: env, Stderr: cmd.ErrOrStderr()}
	if f, ok := cfg.Stderr.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		cfg.Progress = f
	}
	return bench.Run(cmd.Context(), cfg)
}
