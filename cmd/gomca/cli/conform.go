package cli

import (
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gomca/gomca/cmd/gomca/internal/conform"
	"github.com/gomca/gomca/cmd/gomca/internal/mcaflag"
	"github.com/gomca/gomca/testsuite/singlecopytest"
	"github.com/gomca/gomca/testsuite/transporttest"
)

func newConformCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "conform FRAMEWORK/NAME",
		Short: "Check a component against its framework's contract",
		Long: `Run the conformance cases on a component of this program, or on a plugin in
plugin_path. A case is skipped only if it needs an ability that the component
does not declare.

The exit status is 0 if no case failed, 1 if any did, and 2 if none could run.`,
		Example: `  gomca conform transport/vader
  gomca conform cache/list --mca plugin_path ./plugins
  gomca conform pool/rdma --run 'Evicted|Released' --json`,
	}
	var request conform.Request
	cmd.Flags().StringVar(&request.Run, "run", "", "run only the cases whose names match `regexp`")
	cmd.Flags().BoolVar(&request.JSON, "json", false, "print JSON")
	mca := mcaflag.Add(cmd)
	cmd.ValidArgsFunction = complete(componentNames)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		transporttest.ServePeer()
		singlecopytest.ServePeer()
		args, err := mca.Parse(args)
		if err != nil {
			return conform.NotRun(err)
		}
		args = componentArgs(args)
		if len(args) > 2 {
			return conform.NotRun(fmt.Errorf("conform takes one FRAMEWORK/NAME, such as transport/self, but got %q", args))
		}
		request.Component = strings.Join(args, "/")
		request.Params = mca.Options()
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return conform.Run(ctx, cmd.OutOrStdout(), request)
	}
	return cmd
}
