package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/gomca/gomca/framework/topic"
)

func newTopicCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "topic ADDRESS",
		Short: "Show a live topic's subscribers",
		Long: `Show the subscribers of the topic at an address. LAG is the number of
messages that are waiting for a subscriber, LOST the number that it has
missed, and HELD the number that it has not released. A subscriber with no
DEPTH loses nothing, so the publisher may wait for it.

The publisher answers only its own user and root.`,
		Example: "  gomca topic /run/camera.sock",
		Args:    cobra.ExactArgs(1),
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	timeout := cmd.Flags().Duration("timeout", 5*time.Second, "how long to wait for the publisher's answer")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		status, err := topic.Inspect(ctx, args[0])
		switch {
		case err != nil:
			return err
		case *asJSON:
			return json.NewEncoder(cmd.OutOrStdout()).Encode(status)
		}
		return printTopic(cmd.OutOrStdout(), status)
	}
	return cmd
}

func printTopic(w io.Writer, status topic.Status) error {
	const mebibyte = 1 << 20
	fmt.Fprintf(w, "publisher    pid %d\nmessages     %d\nmemory       %.1f of %.1f MiB\nsubscribers  %d\n",
		status.PID, status.Published, float64(status.Mapped)/mebibyte, float64(status.Memory)/mebibyte, len(status.Subscribers))
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if len(status.Subscribers) > 0 {
		fmt.Fprintln(table, "\nPID\tUID\tLAG\tLOST\tHELD\tDEPTH")
	}
	for _, s := range status.Subscribers {
		depth := "-"
		if s.Depth > 0 {
			depth = strconv.Itoa(s.Depth)
		}
		fmt.Fprintf(table, "%d\t%d\t%d\t%d\t%d\t%s\n", s.PID, s.UID, s.Lag, s.Lost, s.Held, depth)
	}
	return table.Flush()
}
