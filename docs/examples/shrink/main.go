// Shrink counts the primes below a million, and gets the right answer when ranks die:
//
//	gomca run -n 4 --keep-going go run ./docs/examples/shrink -lose 2
//
// The numbers are tested in rounds, each shared among the ranks that are alive. They add
// up their counts along the rows of a grid, and then along its columns. When a round fails, the
// survivors shrink their communicator, make a new grid and do that round again. Each prints the
// answer, since any one of them could die just before it does.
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

var (
	lose      = flag.Int("lose", -1, "the rank that exits")
	loseRound = flag.Int("round", rounds/2, "the round in which it exits, from 0 to 9")
)

func main() {
	flag.Parse()
	if err := comm.Run(context.Background(), run); err != nil {
		log.Fatal(err)
	}
}

// progress is the count after some rounds.
type progress struct{ Rounds, Primes int }

// keepFurther is a reduction's operator, for one value from each rank.
func keepFurther(acc, in []progress) {
	if in[0].Rounds > acc[0].Rounds {
		acc[0] = in[0]
	}
}

func run(ctx context.Context, world *comm.Comm) error {
	c, done := world, progress{}
	for {
		err := count(ctx, c, &done)
		if errors.Is(err, comm.ErrPeerGone) || errors.Is(err, comm.ErrBroken) {
			c.Revoke(err) // others may be waiting for this rank, in c or in a row or column
		} else if err != nil {
			return err
		}
		finished, err := c.Agree(ctx, err == nil) // the last step may have failed on some ranks only
		if err != nil {
			return err
		}
		if finished {
			break
		}
		if c, err = c.Shrink(ctx); err != nil {
			return err
		}
	}
	fmt.Printf("%d primes, counted by %d of %d ranks\n", done.Primes, c.Size(), world.Size())
	return nil
}

// count does the remaining rounds. It changes done only when a call has succeeded, since
// one that fails leaves its output undefined.
func count(ctx context.Context, c *comm.Comm, done *progress) error {
	width := 1
	for width*width < c.Size() || c.Size()%width != 0 {
		width++
	}
	row, err := c.Split(ctx, c.Rank()/width, c.Rank())
	if err != nil {
		return err
	}
	defer row.Close()
	column, err := c.Split(ctx, c.Rank()%width, c.Rank())
	if err != nil {
		return err
	}
	defer column.Close()

	// A round may have succeeded on some ranks only, so all take the furthest state.
	furthest, err := comm.AllreduceValue(ctx, c, *done, keepFurther)
	if err != nil {
		return err
	}
	*done = furthest
	for done.Rounds < rounds {
		found := 0
		for n := done.Rounds*roundSize + c.Rank(); n < (done.Rounds+1)*roundSize; n += c.Size() {
			if isPrime(n) {
				found++
			}
		}
		if found, err = comm.AllreduceValue(ctx, row, found, comm.Sum); err != nil {
			return err
		}
		if done.Rounds == *loseRound && c.WorldRank(c.Rank()) == *lose {
			os.Exit(1) //nolint:gocritic // a crash closes nothing
		}
		if found, err = comm.AllreduceValue(ctx, column, found, comm.Sum); err != nil {
			return err
		}
		*done = progress{done.Rounds + 1, done.Primes + found}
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
