package cli

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/gomca/gomca/cmd/gomca/internal/launch"
	"github.com/gomca/gomca/cmd/gomca/internal/mcaflag"
	"github.com/gomca/gomca/params"
)

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run -n N [flags] program [args...]",
		Short: "Start N processes of a job on this host",
		Long: `Run starts N copies of a program as the ranks of one job. Flags after the
program's name are the program's.

Lines of output are never interleaved, stdin goes to rank 0, signals are
forwarded, and no rank outlives the launcher. The first rank to fail ends the
job and sets the exit status: its own, or 128 plus the signal that killed it.

For a job on several hosts, start one gomca run on each, in any order, with
--hosts, --host-rank and --rendezvous, and the same GOMCA_SECRET. Ranks are
numbered by host, and host 0 writes the dump, the report and the trace.`,
		Example: `  gomca run -n 4 ./ring
  gomca run -n 2 --bind --mca transport self,sm ./pingpong -size 4096
  gomca run -n 4 --hosts 2 --host-rank 0 --rendezvous node1:7000 ./ring`,
	}
	var cfg launch.Config
	flags := cmd.Flags()
	flags.IntVarP(&cfg.N, "ranks", "n", 0, fmt.Sprintf("start `N` ranks on this host, from 1 to %d", launch.MaxRanks))
	flags.BoolVar(&cfg.Bind, "bind", false, "bind each rank to a core")
	flags.BoolVar(&cfg.KeepGoing, "keep-going", false, "let the other ranks run on when one fails")
	flags.BoolVar(&cfg.TagOutput, "tag-output", false, "begin each line of output with its rank")
	flags.DurationVar(&cfg.DumpAfter, "dump-after", 0, "after this `time`, say what each rank is waiting for and name a deadlock; the job runs on")
	flags.BoolVar(&cfg.Report, "report", false, "at the end, print each rank's waiting, traffic and copy paths")
	flags.StringVar(&cfg.Trace, "trace", "", "write a timeline of the ranks' calls to `file`, for Perfetto")
	grace := flags.Duration("grace", 10*time.Second, "how long ranks that were told to stop have before they are killed; after a failure the default is 2s")
	hosts := addHostFlags(flags)
	mca := mcaflag.Add(cmd)
	cmd.ValidArgsFunction = complete(nil)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := mca.ParseUntilProgram(args)
		switch {
		case err != nil:
			return err
		case len(args) == 0:
			return errors.New("run needs a program, as in: gomca run -n 2 ./prog")
		case flags.Changed("dump-after") && cfg.DumpAfter <= 0:
			return fmt.Errorf("--dump-after is %v; give a time above zero, such as 10s", cfg.DumpAfter)
		case !flags.Changed("ranks"):
			return fmt.Errorf("run needs the number of ranks before the program, as in: gomca run -n 2 %s", args[0])
		}
		set, err := params.Load(mca.Options()...)
		if err != nil {
			return err
		}
		if cfg.Env, err = rankEnviron(set, mca.Options()); err != nil {
			return err
		}
		if cfg.Hosts, err = hosts.resolve(set); err != nil {
			return err
		}
		if flags.Changed("grace") {
			cfg.Grace = grace
		}
		cfg.Program, cfg.Args = args[0], args[1:]
		cfg.Stdin, cfg.Stdout, cfg.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
		return launch.Run(cmd.Context(), cfg)
	}
	return cmd
}

// launcherParams are those that launch.Run gives to each rank.
var launcherParams = []string{"rank", "size", "rendezvous", "secret"}

// rankEnviron returns the variables that pass on opts, from which set was
// loaded. Names of parameters and components are left for the ranks
// to judge, since the program may have components that this command lacks.
func rankEnviron(set *params.Set, opts []params.Option) ([]string, error) {
	for _, decl := range params.Declared() {
		// A flag would outrank the launcher's own variable.
		if slices.Contains(launcherParams, decl.Name()) && decl.Value(set).Origin.Source == params.SourceFlag {
			return nil, fmt.Errorf("run sets the parameter %s itself; remove --mca %[1]s (a job on several hosts takes --hosts, --host-rank, --rendezvous and GOMCA_SECRET)", decl.Name())
		}
	}
	return params.Environ(opts...)
}
