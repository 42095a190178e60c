//go:build linux

package e2e

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/testsuite/commtest"
)

var fullCounts = flag.Bool("full", false, "run every long test at its full count, which takes minutes; add -timeout 0")

const fullCount = 100_000

// patient gives a job the time that -full needs.
func patient(opts []commtest.Option) []commtest.Option {
	if *fullCounts {
		return append(opts, commtest.WithTimeout(time.Hour))
	}
	return append(opts, commtest.WithTimeout(3*time.Minute))
}

// mappings returns the lines of this process's memory map that contain a text.
func (r rank) mappings(text string) []string {
	r.t.Helper()
	maps, err := os.ReadFile("/proc/self/maps")
	r.ok(err)
	return slices.DeleteFunc(slices.Collect(strings.Lines(string(maps))), func(line string) bool {
		return !strings.Contains(line, text)
	})
}

func (r rank) entries(dir string) []os.DirEntry {
	r.t.Helper()
	entries, err := os.ReadDir(dir)
	r.ok(err)
	return entries
}

// A footprint is what a process holds.
type footprint struct{ heap, descriptors, mappings, goroutines int }

func (r rank) footprint() footprint {
	return footprint{liveHeap(), len(r.entries("/proc/self/fd")), len(r.mappings("/memfd:")), runtime.NumGoroutine()}
}

// staysWithin asserts that the process holds no more than it did. The heap may
// grow by the bounded stock of spare buffers.
func (r rank) staysWithin(before footprint) {
	r.t.Helper()
	now := r.footprint()
	require.LessOrEqual(r.t, now.heap, before.heap+spareBuffers+credit, "heap")
	require.LessOrEqual(r.t, now.descriptors, before.descriptors, "descriptors")
	require.LessOrEqual(r.t, now.mappings, before.mappings, "mappings")
	most := before.goroutines
	if r.Stats().Peers[1-r.Rank()].Transport == "tcp" {
		most += 2 // one for each direction, which starts when that first has to wait
	}
	r.eventually(fmt.Sprintf("%d goroutines are left of %d", most, now.goroutines), func() bool {
		return runtime.NumGoroutine() <= most
	})
}

// stream moves messages from rank 0 to rank 1, each with its number at both ends.
func (r rank) stream(buf []byte, count int) {
	r.t.Helper()
	le, tail := binary.LittleEndian, buf[len(buf)-4:]
	for i := range uint32(count) {
		if r.Rank() == 0 {
			le.PutUint32(buf, i)
			le.PutUint32(tail, i)
		}
		status, err := r.transfer(style{immediate: i&64 != 0, cancellable: i&128 != 0}, buf)
		r.ok(err)
		if status.Size != len(buf) || le.Uint32(buf) != i || le.Uint32(tail) != i {
			r.t.Fatalf("message %d of %d bytes arrived as number %d, %+v", i, len(buf), le.Uint32(buf), status)
		}
	}
}

// mapReceiveBuffer has rank 0 map rank 1's buffer. Sends do so only once one of them
// gets to its half of a copy before the receiver does.
func (r rank) mapReceiveBuffer(buf []byte) {
	r.t.Helper()
	if r.Rank() == 1 {
		r.expose(buf, pool.ReadWrite, 0)
		return
	}
	r.ok(r.Put(r.ctx, r.keyFrom(1), 0, buf))
}

func TestManyMessagesLeaveResourcesFlat(t *testing.T) {
	t.Parallel()
	const oneLine = 40 // the payload that shares a cache line with its header
	for name, limits := range map[string][]int{
		"short": {oneLine, smallFragment, chunk, largeFragment, eagerLimit},
		"long":  {credit}, // also the longest single direct copy
	} {
		t.Run(name, func(t *testing.T) {
			onPaths(t, func(t *testing.T, p path) {
				count := func(size int) int {
					if *fullCounts || size <= smallFragment+1 && (p == pathAuto || p == pathSM) && !raceDetector && !testing.Short() {
						return fullCount
					}
					return min(2000, scaled(32, 2)*mib/size)
				}
				spawn(t, 2, patient(p.with(knownLimits...)), func(r rank) {
					buf := r.buffer(slices.Max(limits)+1, p.mechanism == "attach")
					r.stream(buf, 32) // connects, and maps what will be used
					if p.mechanism == "attach" {
						r.mapReceiveBuffer(buf)
					}
					r.barrier()
					before := r.footprint()
					for _, limit := range limits {
						for size := limit - 1; size <= limit+1; size++ {
							r.stream(buf[:size], count(size))
						}
					}
					r.barrier()
					r.staysWithin(before)
					r.barrier()
				})
			})
		})
	}
}

// poolBytes returns the memory behind the Alloc segments that this process has open.
func (r rank) poolBytes() (total int) {
	for _, fd := range r.entries("/proc/self/fd") {
		var stat syscall.Stat_t
		name := "/proc/self/fd/" + fd.Name()
		if target, _ := os.Readlink(name); strings.Contains(target, "memfd:gomca-pool") && syscall.Stat(name, &stat) == nil {
			total += int(stat.Blocks) * 512
		}
	}
	return total
}

const (
	churnBatch   = 1000 // buffers that are live at once
	churnTouched = 64   // bytes that the peer reads of each
)

// lendBatch exposes new buffers to rank 1, and frees them when it is done.
func (r rank) lendBatch(rng *rand.Rand, batch int) {
	var bufs [][]byte
	var keys []byte
	for i := range churnBatch {
		size := churnTouched + rng.IntN(256)
		if i%20 == 0 {
			size += rng.IntN(32 * kib)
		}
		buf, err := r.Alloc(size)
		r.ok(err)
		if bytes.Count(buf, []byte{0}) != size {
			r.t.Fatalf("buffer %d of batch %d shows old bytes", i, batch)
		}
		bufs, keys = append(bufs, buf), append(keys, r.expose(fill(buf, batch*churnBatch+i), pool.Read).Key()...)
	}
	r.ok(r.Send(r.ctx, 1, 0, keys))
	r.await(1)
	require.Greater(r.t, r.poolBytes(), churnBatch*churnTouched)
	rng.Shuffle(len(bufs), func(i, j int) { bufs[i], bufs[j] = bufs[j], bufs[i] })
	for _, buf := range bufs {
		r.ok(r.Free(buf))
	}
}

// touchBatch reads each of rank 0's buffers once, a few of them through a view.
func (r rank) touchBatch(batch int, views bool) {
	const workers = 20
	all := r.keyFrom(0)
	keys := slices.Collect(slices.Chunk(all, len(all)/churnBatch))
	r.together(workers, func(worker int) (err error) {
		got := make([]byte, churnTouched)
		for i := worker; i < churnBatch && err == nil; i += workers {
			if views && i%7 == 0 {
				view, err := r.Attach(r.ctx, keys[i])
				if err != nil {
					return err
				}
				copy(got, view.Bytes())
				if err := view.Close(); err != nil {
					return err
				}
			} else {
				err = r.Get(r.ctx, keys[i], 0, got)
			}
			err = errors.Join(err, verify(got, batch*churnBatch+i))
		}
		return err
	})
	r.notify(0)
}

func TestPeersBuffersComeAndGoInBoundedMemory(t *testing.T) {
	t.Parallel()
	const maxCached, recentWindows = 8, 32
	const maxMappings = maxCached + recentWindows
	onPaths(t, func(t *testing.T, p path) {
		batches := scaled(5, 2)
		if *fullCounts || p == pathAuto && !raceDetector && !testing.Short() {
			batches = fullCount / churnBatch
		}
		opts := p.with("transport_vader_attach_max_count", strconv.Itoa(maxCached))
		faultedAround := 0
		if p.mechanism == "xpmem" { // at a fault its module brings in the next pages too, free or not
			faultedAround = 2 * mib
		}
		if p.mechanism == "attach" { // a mapping for each page, so that the cap is reached
			opts = append(opts, commtest.WithParam("log_attach_align", "12"))
		}
		spawn(t, 2, patient(opts), func(r rank) {
			rng := rand.New(rand.NewPCG(1, 2))
			var before footprint
			for batch := range batches {
				if r.Rank() == 0 {
					r.lendBatch(rng, batch)
				} else {
					r.touchBatch(batch, p == pathAuto || p.mechanism == "attach")
					require.LessOrEqual(t, len(r.mappings("memfd:gomca-pool")), maxMappings)
				}
				if batch == 0 {
					before = r.footprint()
					before.mappings += maxMappings
				}
			}
			if r.Rank() == 1 && p.mechanism == "attach" {
				require.Greater(t, r.Stats().Peers[0].AttachMisses, uint64(3*maxMappings), "the cap was never in the way")
			}
			r.eventually("the freed pages are back with the system", func() bool { return r.poolBytes() <= faultedAround })
			r.staysWithin(before)
			r.barrier()
		})
	})
}
