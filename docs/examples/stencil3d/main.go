// Stencil3d spreads heat through a cube whose faces wrap round, and gets the same bits when ranks die:
//
//	gomca run -n 4 --keep-going go run ./docs/examples/stencil3d -dir /tmp/heat -lose 2
//
// Every few steps the ranks write the cube to a checkpoint, and agree on whether all have done so.
// If not, the survivors shrink their communicator, form a new grid, and go on from the one before.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
)

const (
	side     = 30 // cells along each edge of the cube
	steps    = 40
	interval = 10 // steps between checkpoints
)

var (
	dir  = flag.String("dir", "", "a folder for checkpoints, which every rank can reach")
	lose = flag.Int("lose", -1, "the rank that is killed between two checkpoints")
)

func main() {
	flag.Parse()
	if *dir == "" {
		log.Fatal("-dir must name a folder for checkpoints")
	}
	if err := comm.Run(context.Background(), run); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, world *comm.Comm) error {
	if err := os.MkdirAll(*dir, 0o700); err != nil {
		return err
	}
	c, b := world, &block{}
	var checksum uint64
	for saved := 0; saved < steps; {
		var err error
		if checksum, err = advance(ctx, c, b, saved); err != nil {
			if !errors.Is(err, comm.ErrPeerGone) && !errors.Is(err, comm.ErrBroken) {
				return err
			}
			c.Revoke(err) // frees the ranks that wait in c or in the grid
		}
		ok, err := c.Agree(ctx, err == nil)
		if err != nil {
			return err
		}
		if ok {
			saved += interval
			continue
		}
		b.close()
		if c, err = c.Shrink(ctx); err != nil {
			return err
		}
	}
	if c.Rank() == 0 {
		fmt.Printf("checksum %016x after %d steps, on %d of %d ranks\n", checksum, steps, c.Size(), world.Size())
	}
	return nil
}

// advance goes from the checkpoint of step saved to the next, and returns the cube's checksum.
func advance(ctx context.Context, c *comm.Comm, b *block, saved int) (uint64, error) {
	if b.grid == nil {
		if err := b.open(ctx, c, saved); err != nil {
			return 0, err
		}
	}
	for step := saved; step < saved+interval; step++ {
		if step == steps/2+interval/2 && c.WorldRank(c.Rank()) == *lose {
			self, _ := os.FindProcess(os.Getpid()) // on Unix it cannot fail
			return 0, self.Kill()
		}
		if err := b.step(ctx); err != nil {
			return 0, err
		}
	}
	if err := b.checkpoint(saved+interval, (*os.File).WriteAt); err != nil {
		return 0, err
	}
	// Agree counts only the living. This sum succeeds only if every rank has written its share.
	return comm.AllreduceValue(ctx, c, b.checksum(), comm.Sum)
}
