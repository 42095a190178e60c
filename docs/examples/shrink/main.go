// Shrink counts the primes below a million, and gets the right answer when ranks die:
//
//	gomca run -n 4 --keep-going go run ./docs/examples/shrink -lose 2
//
// The numbers are tested in rounds, each shared among the ranks that are alive. When a
// round fails, the survivors shrink their communicator and do that round again.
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
	rounds    = 10
	roundSize = 100_000
)

var lose = flag.Int("lose", -1, "the rank that exits halfway through")

func main() {
	flag.Parse()
	if err := comm.Run(context.Background(), run); err != nil {
		log.Fatal(err)
	}
}

// progress is the count after some rounds.
type progress struct{ Rounds, Primes int }

func run(ctx context.Context, world *comm.Comm) error {
	c, done := world, make([]progress, 1)
	for {
		err := count(ctx, c, done)
		if err == nil {
			break
		}
		// ErrBroken also says that another rank has seen a death, and has gone on to Shrink.
		if !errors.Is(err, comm.ErrPeerGone) && !errors.Is(err, comm.ErrBroken) {
			return err
		}
		if c, err = c.Shrink(ctx); err != nil {
			return err
		}
	}
	if c.Rank() == 0 {
		fmt.Printf("%d primes, counted by %d of %d ranks\n", done[0].Primes, c.Size(), world.Size())
	}
	return nil
}

// count does the remaining rounds. It changes done only when a call has succeeded, since
// one that fails leaves its output undefined.
func count(ctx context.Context, c *comm.Comm, done []progress) error {
	// The last round may have succeeded on some ranks only, so all take the furthest state.
	furthest := make([]progress, 1)
	err := comm.Allreduce(ctx, c, done, furthest, func(acc, in []progress) {
		if in[0].Rounds > acc[0].Rounds {
			acc[0] = in[0]
		}
	})
	if err != nil {
		return err
	}
	for done[0] = furthest[0]; done[0].Rounds < rounds; {
		round, found := done[0].Rounds, []int{0}
		if round == rounds/2 && c.WorldRank(c.Rank()) == *lose {
			os.Exit(1)
		}
		for n := round*roundSize + c.Rank(); n < (round+1)*roundSize; n += c.Size() {
			if isPrime(n) {
				found[0]++
			}
		}
		if err := comm.Allreduce(ctx, c, found, found, comm.Sum); err != nil {
			return err
		}
		done[0] = progress{round + 1, done[0].Primes + found[0]}
	}
	return nil
}

func isPrime(n int) bool {
	for d := 2; d*d <= n; d++ {
		if n%d == 0 {
			return false
		}
	}
	return n > 1
}
