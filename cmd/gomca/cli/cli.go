// Package cli is the gomca command. A program that imports its own components and calls [Main] has
// run, info, conform and bench for them:
//
//	import (
//		_ "example.com/mine"
//		"github.com/gomca/gomca/cmd/gomca/cli"
//		_ "github.com/gomca/gomca/components/all"
//	)
//
//	func main() { cli.Main() }
package cli

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gomca/gomca/cmd/gomca/internal/launch"
	_ "github.com/gomca/gomca/framework/plugin" // loads the plugins in plugin_path
)

// Main runs the command that the program's arguments give. If that fails, it exits.
func Main() {
	log.SetFlags(0) // log/slog's default handler writes through log; a terminal needs no dates
	if err := reapOrphansDuring(newRootCommand().Execute); err != nil {
		status := reportFailure(launch.Blocking(os.Stderr), err)
		if errors.Is(err, launch.ErrInterrupted) {
			_ = syscall.Kill(os.Getpid(), syscall.SIGINT)
			time.Sleep(time.Second) // another thread may take the signal
		}
		os.Exit(status)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "gomca",
		Short:         "Fast messages between Go processes",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.Version = version()
	root.AddCommand(&cobra.Command{
		Use: "version", Short: "Print gomca's version", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), "gomca version", root.Version) },
	})
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})
	root.AddCommand(newRunCommand(), newInfoCommand(), newBenchCommand(), newConformCommand(), newTopicCommand())
	return root
}

// version is that of gomca's module, which may be a dependency of the program.
func version() string {
	name := "(devel)"
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(build.Deps, &build.Main) {
			if module.Path == "github.com/gomca/gomca" && module.Version != "" {
				name = module.Version
			}
		}
	}
	return fmt.Sprintf("%s %s %s/%s", name, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// reportFailure prints err and returns the exit status that it asks for, or 1.
func reportFailure(w io.Writer, err error) int {
	if text := strings.TrimSpace(strings.TrimPrefix(err.Error(), "gomca: ")); text != "" {
		fmt.Fprintln(w, "gomca:", text)
	}
	return launch.ExitCode(err)
}
