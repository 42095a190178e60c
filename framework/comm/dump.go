package comm

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/params"
)

var dumpOnQuit = params.Bool("comm_dump_on_quit", true,
	"in a job of several ranks, write the dump to stderr on SIGQUIT and then raise it again; turn it off if the program handles that signal")

func init() { params.Declare(dumpOnQuit) }

// Dump writes, for a person to read, what this rank is waiting for: its pending
// calls, the messages that have no receive, and each peer's credit and counters.
func (c *Comm) Dump(w io.Writer) error {
	pending, peers := c.job.messages.Dump()
	windows, accesses := c.job.windows.Dump()
	pending = append(pending, accesses...)
	_, err := fmt.Fprintf(w, "gomca: rank %d of %d: %d pending, %d windows\n%s%s",
		c.job.mesh.Rank(), c.job.mesh.Size(), len(pending), windows, p2p.Excerpt("  ", pending), peers)
	return err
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
