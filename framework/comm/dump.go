package comm

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/params"
)

var dumpOnQuit = params.Bool("comm_dump_on_quit", true,
	"in a job of several ranks, write the dump to stderr on SIGQUIT and then raise it again; turn it off if the program handles that signal")

func init() { params.Declare(dumpOnQuit) }

// Dump writes, for a person to read, what this rank is waiting for: its pending sends and
// receives, the messages that have no receive, and each peer's credit and counters. It
// gives ranks their numbers in the communicator from [Init].
func (c *Comm) Dump(w io.Writer) error {
	const maxLines = 50 // of a kind
	pending, unmatched := c.job.messages.Pending()
	windows, accesses := c.job.windows.Dump()
	heading := fmt.Sprintf("gomca: rank %d of %d: %d pending, %d windows", c.job.mesh.Rank, len(c.job.mesh.Links), len(pending)+len(accesses), windows)
	lines := slices.Concat([]string{heading},
		excerpt(pending, maxLines), excerpt(accesses, maxLines), excerpt(unmatched, maxLines), c.job.messages.DescribePeers())
	_, err := fmt.Fprintln(w, strings.Join(lines, "\n  "))
	return err
}

// excerpt gives a line for each of the first items, and one that counts the rest.
func excerpt[T p2p.Pending | string](items []T, limit int) (lines []string) {
	for _, item := range items[:min(len(items), limit)] {
		lines = append(lines, fmt.Sprint(item))
	}
	if len(items) > limit {
		lines = append(lines, fmt.Sprintf("and %d more", len(items)-limit))
	}
	return lines
}

// quitPause lets the other ranks, which got the signal too, write their dumps
// before our death changes what they would say.
const quitPause = 300 * time.Millisecond

// dumpAtQuit handles SIGQUIT until stop is called.
func (c *Comm) dumpAtQuit() (stop func()) {
	quit, stopping, stopped := make(chan os.Signal, 1), make(chan struct{}), make(chan struct{})
	signal.Notify(quit, syscall.SIGQUIT)
	go func() {
		defer close(stopped)
		select {
		case <-quit:
			signal.Stop(quit) // if the dump is stuck too, a second signal gets through
			_ = c.Dump(os.Stderr)
			time.Sleep(quitPause)
			_ = syscall.Kill(os.Getpid(), syscall.SIGQUIT)
		case <-stopping:
			signal.Stop(quit)
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}
