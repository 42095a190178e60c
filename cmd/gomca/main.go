// Command gomca starts jobs, shows components and parameters, checks a component
// against its contract, and measures how fast this machine passes messages.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gomca/gomca/cmd/gomca/internal/launch"
	_ "github.com/gomca/gomca/components/all"
	_ "github.com/gomca/gomca/framework/plugin"
)

func main() {
	log.SetFlags(0) // log/slog's default handler writes through log; a terminal needs no dates
	if err := newRootCommand().Execute(); err != nil {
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
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})
	root.AddCommand(newRunCommand(), newInfoCommand(), newBenchCommand(), newConformCommand())
	return root
}

// reportFailure prints err and returns the exit status that it asks for, or 1.
func reportFailure(w io.Writer, err error) int {
	if text := strings.TrimSpace(strings.TrimPrefix(err.Error(), "gomca: ")); text != "" {
		fmt.Fprintln(w, "gomca:", text)
	}
	var coded interface{ ExitCode() int }
	if errors.As(err, &coded) && coded.ExitCode() > 0 {
		return coded.ExitCode()
	}
	return 1
}
