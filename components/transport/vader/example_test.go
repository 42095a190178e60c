//go:build linux

package vader_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
)

// One rank reads another's memory in place. These two are goroutines, and are
// given the settings that "gomca run" would supply.
func Example_attach() {
	rendezvous := filepath.Join(os.TempDir(), rand.Text())
	var ranks sync.WaitGroup
	for rank, work := range []func(context.Context, *comm.Comm) error{lend, look} {
		ranks.Go(func() {
			set, err := params.Load(params.Isolated(),
				params.With("rank", fmt.Sprint(rank)), params.With("size", "2"), params.With("rendezvous", rendezvous))
			if err != nil {
				log.Fatal(err)
			}
			ctx := context.Background()
			c, err := comm.Init(ctx, comm.WithParams(set))
			if err != nil {
				log.Fatal(err)
			}
			if err := errors.Join(work(ctx, c), c.Close()); err != nil {
				log.Fatal(err)
			}
		})
	}
	ranks.Wait()
	// Output: never copied, thanks to vader
}

func lend(ctx context.Context, c *comm.Comm) error {
	buf, err := c.Alloc(len("never copied"))
	if err != nil {
		return err
	}
	copy(buf, "never copied")
	window, err := c.Expose(buf, pool.Read)
	if err != nil {
		return errors.Join(err, c.Free(buf))
	}
	return errors.Join(c.Send(ctx, 1, 0, window.Key()), c.Barrier(ctx), window.Close(), c.Free(buf))
}

func look(ctx context.Context, c *comm.Comm) error {
	key, _, err := c.RecvBytes(ctx, 0, 0)
	if err != nil {
		return err
	}
	view, err := c.Attach(ctx, key)
	if err != nil {
		return err
	}
	fmt.Printf("%s, thanks to %s\n", view.Bytes(), c.Stats().Peers[0].Transport)
	return errors.Join(view.Close(), c.Barrier(ctx))
}
