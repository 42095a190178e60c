//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/testsuite/commtest"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// sharedMemory maps this rank's writable segments of a kind once more, so that
// they outlast its connections. If it is to go blind, its own mappings become private
// copies: it then sees nothing that happens to the segments.
func (r rank) sharedMemory(kind string, blind bool) (segments [][]byte) {
	// When two ranks dial each other at once, the loser's segments come and go.
	r.eventually("no dial is under way", func() bool { return !suite.Dialling() })
	for _, line := range r.mappings("-" + kind + " ") {
		var start, end uintptr
		var mode string
		_, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &mode)
		r.ok(err)
		if !strings.HasPrefix(mode, "rw") {
			continue
		}
		original, size := unsafe.Add(nil, start), end-start
		segment := r.mapAgain(original, size, strings.Fields(line)[4])
		if segment == nil {
			continue
		}
		segments = append(segments, segment)
		if blind {
			private, err := unix.MmapPtr(-1, 0, nil, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
			r.ok(err)
			copy(unsafe.Slice((*byte)(private), size), segment)
			_, err = unix.MremapPtr(private, size, original, size, unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED)
			r.ok(err)
		}
	}
	require.NotEmpty(r.t, segments, "no %s segment is mapped", kind)
	return segments
}

// mapAgain duplicates the mapping of a file with some inode, or returns nil if that has gone. A
// connection is unmapped whenever its peer dies, and something else may then take the address.
func (r rank) mapAgain(original unsafe.Pointer, size uintptr, inode string) []byte {
	again, err := unix.MremapPtr(original, 0, nil, size, unix.MREMAP_MAYMOVE)
	if errors.Is(err, unix.EFAULT) || errors.Is(err, unix.EINVAL) { // unmapped, or private
		return nil
	}
	r.ok(err)
	for _, line := range r.mappings(fmt.Sprintf("%x-%x rw", uintptr(again), uintptr(again)+size)) {
		if strings.Fields(line)[4] == inode {
			return unsafe.Slice((*byte)(again), size)
		}
	}
	r.ok(unix.MunmapPtr(again, size))
	return nil
}

// scribble spoils one word, more often than not one that is in use.
func scribble(rng *rand.Rand, segment []byte) {
	words := shm.Words(segment)
	i := rng.IntN(len(words))
	for skip := rng.IntN(4) != 0; skip && i < len(words)-1 && words[i].Load() == 0; {
		i++
	}
	old := words[i].Load()
	words[i].Store([]uint64{old ^ 1<<rng.IntN(64), old + rng.Uint64N(256), old ^ rng.Uint64N(1<<32), rng.Uint64(), 0}[rng.IntN(5)])
}

// chatter sends and receives messages of any content until the peer is gone.
func (r rank) chatter(peer int) error {
	errs := make(chan error, 2)
	for _, sends := range []bool{true, false} {
		buf := r.buffer(8*kib, sends || peer%2 == 0)
		go func() {
			var err error
			for i := 0; !errors.Is(err, comm.ErrPeerGone); i++ {
				if sends {
					err = r.Send(r.ctx, peer, 1, buf[:[]int{8, 200, 800, 3000, 8 * kib}[i%5]])
				} else {
					_, err = r.Recv(context.Background(), peer, comm.AnyTag, buf)
				}
			}
			errs <- err
		}()
	}
	return errors.Join(<-errs, <-errs)
}

// Ranks 2 and up each talk to rank 0 and spoil what they share with it, while
// rank 1 checks that its own traffic with rank 0 stays whole. Spoilt memory can
// also change a payload or stall a pair, so a scribbler ends by dying.
func TestScribblingPeerCostsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	const ranks = 6
	seeds := scaled(3, 1)
	if *fullCounts {
		seeds = 50
	}
	onPaths(t, func(t *testing.T, p path) {
		opts := append(p.with(tinyLimits...), commtest.ExpectDeath(2, 3, 4, 5), commtest.WithParam("transport_vader_eager_limit", "64"),
			commtest.WithParam("transport_vader_max_send_size", "512"), commtest.WithParam("transport_vader_fbox_budget", "1m"))
		for seed := range uint64(seeds) {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				spawn(t, ranks, opts, func(r rank) {
					switch r.Rank() {
					case 0:
						ended := make(chan error, ranks)
						for peer := 2; peer < ranks; peer++ {
							go func() { ended <- r.chatter(peer) }()
						}
						for more := true; more; {
							more = len(ended) < ranks-2
							r.ok(r.Send(r.ctx, 1, map[bool]int{true: 1}[more], pattern(3000, 1)))
							r.expect(1, 0, 3000, 2)
						}
					case 1:
						for more := true; more; {
							more = r.expect(0, comm.AnyTag, 3000, 1).Tag == 1
							r.ok(r.Send(r.ctx, 0, 0, pattern(3000, 2)))
						}
					default:
						_, err := r.Probe(r.ctx, 0, 1)
						r.ok(err)
						segments := append(r.sharedMemory("pair", false), r.sharedMemory("fragments", false)...)
						go func() { _ = r.chatter(0); die() }()
						rng := rand.New(rand.NewPCG(seed, uint64(r.Rank())))
						for round := range 50 {
							time.Sleep(100 * time.Microsecond) // lets the traffic meet the damage
							for range 1 + round {
								scribble(rng, segments[rng.IntN(len(segments))])
							}
						}
						die()
					}
				})
			})
		}
	}, pathSM, pathAuto)
}

func TestScribbledMemoryIsNamedAsTheCause(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		for name, messages := range map[string]int{"new pair": 1, "busy pair": 100} {
			t.Run(name, func(t *testing.T) {
				spawn(t, 3, p.withDeathOf(1), func(r rank) {
					switch r.Rank() {
					case 0:
						for range messages {
							r.await(1)
							r.notify(1)
						}
						// No doorbell tells of a scribble, so it shows at the next use.
						var err error
						r.eventually("the damage shows", func() bool {
							ctx, cancel := context.WithTimeout(r.ctx, time.Millisecond)
							defer cancel()
							_, err = r.Recv(ctx, 1, 0, nil)
							return !errors.Is(err, context.DeadlineExceeded)
						})
						r.gone(err, 1)
						require.ErrorIs(t, err, shm.ErrCorrupt)
						r.swapWith(2)
					case 1:
						for range messages {
							r.notify(0)
							r.await(0)
						}
						for _, segment := range r.sharedMemory("pair", true) {
							fill(segment, messages)
						}
						r.eventually("rank 0 has hung up", func() bool { return r.Stats().Peers[0].Gone })
						die()
					case 2:
						r.swapWith(0)
					}
				})
			})
		}
	}, pathSM, pathAuto)
}
