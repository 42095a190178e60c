package tcp_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/params"
)

// Ranks of one host use tcp only if shared memory is ruled out. These two are
// goroutines, and are given the settings that "gomca run" would supply.
func Example() {
	ctx := context.Background()
	rendezvous := filepath.Join(os.TempDir(), rand.Text())
	var ranks sync.WaitGroup
	for _, rank := range []string{"0", "1"} {
		ranks.Go(func() {
			set, err := params.Load(params.Isolated(), params.With("transport", "tcp"),
				params.With("rank", rank), params.With("size", "2"), params.With("rendezvous", rendezvous))
			if err == nil {
				err = greet(ctx, set)
			}
			if err != nil {
				log.Fatal(err)
			}
		})
	}
	ranks.Wait()
	// Output: hello by tcp
}

func greet(ctx context.Context, set *params.Set) error {
	c, err := comm.Init(ctx, comm.WithParams(set))
	if err != nil {
		return err
	}
	defer c.Close() // which waits until the peer's host has what was sent
	if c.Rank() == 0 {
		return c.Send(ctx, 1, 0, []byte("hello"))
	}
	text, _, err := c.RecvBytes(ctx, 0, 0)
	fmt.Printf("%s by %s\n", text, c.Stats().Peers[0].Transport)
	return err
}
