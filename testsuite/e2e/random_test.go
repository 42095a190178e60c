//go:build linux

package e2e

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

const (
	stormRanks   = 5
	stormTags    = 6
	stormLargest = 20 * kib
)

// A letter is one message of a storm. Its first word is its index.
type letter struct {
	from, to, tag, size int
	alloc               bool
	looks               int // at its context before that ends; -1 for never

	sendErr  error
	received int // how often, whole
}

// An arrival is a receive that matched a message.
type arrival struct {
	status comm.Status
	anyTag bool
	index  int
}

type storm struct {
	letters  []letter
	arrivals [stormRanks][]arrival
}

func newStorm(rng *rand.Rand, count int) *storm {
	s := &storm{letters: make([]letter, count)}
	for i := range s.letters {
		l := letter{
			from: rng.IntN(stormRanks), to: rng.IntN(stormRanks), tag: rng.IntN(stormTags),
			size: 8 + rng.IntN([]int{50, 1000, 3000, stormLargest - 8}[rng.IntN(4)]), alloc: rng.IntN(2) == 0, looks: -1,
		}
		if rng.IntN(4) == 0 {
			l.looks = rng.IntN(6)
		}
		s.letters[i] = l
	}
	return s
}

// send posts a rank's letters in order, waits for them in any, and then ends
// each tag to each rank with an empty message.
func (s *storm) send(r rank, memory []byte) error {
	var mine []int
	var sends []comm.Request
	var bufs [][]byte
	for i := range s.letters {
		l := &s.letters[i] // not a copy: other ranks are writing their outcomes
		if l.from != r.Rank() {
			continue
		}
		buf := make([]byte, l.size)
		if l.alloc {
			buf, memory = memory[:l.size], memory[l.size:]
		}
		fill(buf[8:], i)
		binary.LittleEndian.PutUint64(buf, uint64(i))
		ctx := context.Background()
		if l.looks >= 0 {
			ctx = newFuse(l.looks, time.Duration(i%20)*time.Millisecond)
		}
		mine, sends, bufs = append(mine, i), append(sends, r.Isend(ctx, l.to, l.tag, buf)), append(bufs, buf)
	}
	var ends []comm.Request
	for i := range stormRanks * stormTags {
		ends = append(ends, r.Isend(r.ctx, i%stormRanks, i/stormRanks, nil))
	}
	var waiters sync.WaitGroup
	for j, send := range sends {
		waiters.Go(func() {
			_, s.letters[mine[j]].sendErr = send.Wait()
			clear(bufs[j])
		})
	}
	var errs []error
	waiters.Wait()
	for _, end := range ends {
		_, err := end.Wait()
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// receive asks at random for whatever is sure to come, until every tag has ended.
func (s *storm) receive(r rank, rng *rand.Rand, bufs [2][]byte) error {
	var open [][2]int
	for i := range stormRanks * stormTags {
		open = append(open, [2]int{i % stormRanks, i / stormRanks})
	}
	for len(open) > 0 {
		by, buf, ctx := open[rng.IntN(len(open))], bufs[rng.IntN(2)], context.Background()
		for i := range by {
			if rng.IntN(4) == 0 {
				by[i] = -1
			}
		}
		switch rng.IntN(8) {
		case 0, 1:
			ctx = newFuse(rng.IntN(8), time.Millisecond)
		case 2:
			if _, err := r.Probe(r.ctx, by[0], by[1]); err != nil {
				return err
			}
		}
		status, err := r.Recv(ctx, by[0], by[1], buf)
		switch {
		case err != nil && !errors.Is(err, context.Canceled):
			return err
		case err != nil:
			continue
		case by[0] >= 0 && by[0] != status.Source, by[1] >= 0 && by[1] != status.Tag:
			return fmt.Errorf("a receive for %v got %+v", by, status)
		case status.Size == 0:
			open = slices.DeleteFunc(open, func(o [2]int) bool { return o == [2]int{status.Source, status.Tag} })
			continue
		}
		a := arrival{status, by[1] == comm.AnyTag, int(binary.LittleEndian.Uint64(buf))}
		if err := verify(buf[8:status.Size], a.index); err != nil {
			return err
		}
		s.arrivals[r.Rank()] = append(s.arrivals[r.Rank()], a)
	}
	return nil
}

// check holds the outcome against the rules.
func (s *storm) check(t *testing.T) {
	type key struct{ from, to, tag, size int }
	for to, arrivals := range s.arrivals {
		for n, a := range arrivals {
			k := key{a.status.Source, to, a.status.Tag, a.status.Size}
			l := &s.letters[a.index]
			require.Equal(t, key{l.from, l.to, l.tag, l.size}, k)
			l.received++
			for _, later := range arrivals[n+1:] {
				if later.status.Source == l.from && later.index < a.index && (a.anyTag || later.status.Tag == l.tag) {
					t.Fatalf("letter %d overtook letter %d", a.index, later.index)
				}
			}
		}
	}
	delivered := 0
	for i, l := range s.letters {
		switch {
		case l.received > 0:
			delivered++
			require.Equal(t, 1, l.received, "letter %d", i)
			require.NoError(t, l.sendErr, "letter %d was delivered", i)
		case l.looks >= 0 && errors.Is(l.sendErr, context.Canceled):
		default:
			t.Fatalf("letter %d was lost: %+v", i, l)
		}
	}
	require.Greater(t, delivered, len(s.letters)/2)
	require.Less(t, delivered, len(s.letters))
}

func TestRandomTrafficKeepsTheRules(t *testing.T) {
	onPaths(t, func(t *testing.T, p path) {
		for seed := range uint64(scaled(4, 1)) {
			t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
				s := newStorm(rand.New(rand.NewPCG(seed, 0)), scaled(1500, 500))
				run(t, stormRanks, p.with(tinyLimits...), func(r rank) {
					out := r.buffer(len(s.letters)*stormLargest, true)
					in := [2][]byte{r.buffer(stormLargest, false), r.buffer(stormLargest, true)}
					r.together(2, func(i int) error {
						if i == 0 {
							return s.send(r, out)
						}
						return s.receive(r, rand.New(rand.NewPCG(seed, uint64(1+r.Rank()))), in)
					})
					r.barrier()
				})
				s.check(t)
			})
		}
	})
}
