//go:build linux

package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/commtest"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// signalTag is kept for notify and await.
	signalTag = 1<<31 - 2
)

// scaled returns full, or light under the race detector or -short.
func scaled(full, light int) int {
	if raceDetector || testing.Short() {
		return light
	}
	return full
}

// A path is one way for bytes to get from rank to rank.
type path struct{ name, transport, mechanism string }

var (
	pathSM      = path{"sm", "sm", "auto"}
	pathAuto    = path{"vader", "vader", "auto"}
	pathTCP     = path{"tcp", "tcp", "auto"}
	sharedPaths = []path{pathSM, pathAuto, {"attach", "vader", "attach"}, {"cma", "vader", "cma"}, {"xpmem", "vader", "xpmem"}, {"none", "vader", "none"}}
	mainPaths   = []path{pathAuto, pathSM, pathTCP}
	allPaths    = append(slices.Clip(sharedPaths), pathTCP)
)

// with returns the options that select the path and set name, value pairs.
func (p path) with(pairs ...string) []commtest.Option {
	opts := []commtest.Option{
		commtest.WithTimeout(suite.Slowdown() * 30 * time.Second),
		commtest.WithParam("transport", "self,"+p.transport),
		commtest.WithParam("single_copy_mechanism", p.mechanism),
	}
	for pair := range slices.Chunk(pairs, 2) {
		opts = append(opts, commtest.WithParam(pair[0], pair[1]))
	}
	return opts
}

// tinyLimits puts every queue, box and window under pressure.
var tinyLimits = []string{
	"comm_credit", "4k", "comm_eager_limit", "900", "comm_share_min", "1k", "transport_self_ring_size", "4k",
	"transport_sm_eager_limit", "64", "transport_sm_max_send_size", "512", "transport_sm_free_list_max", "64",
	"transport_vader_fbox_size", "4k", "transport_vader_fbox_budget", "8k", "transport_vader_fbox_threshold", "5",
	"transport_vader_pipeline_chunk", "256", "transport_vader_single_copy_min", "600",
}

// onPaths runs a subtest for each of some paths, or of all.
func onPaths(t *testing.T, test func(*testing.T, path), paths ...path) {
	if len(paths) == 0 {
		paths = allPaths
	}
	for _, p := range paths {
		t.Run(p.name, func(t *testing.T) {
			if p.mechanism == "cma" {
				suite.Need(t, "process_vm_readv", suite.TryCMA())
			}
			if p.mechanism == "xpmem" && !hasXPMEM() {
				t.Skip("needs to write to /dev/xpmem, whose module no package has")
			}
			test(t, p)
		})
	}
}

// A rank is a Comm whose shorthands stop the test on an error. They are for the
// rank's own goroutine.
type rank struct {
	*comm.Comm
	t   *testing.T
	ctx context.Context
}

// spawn runs body in a process for each rank.
func spawn(t *testing.T, ranks int, opts []commtest.Option, body func(rank)) {
	t.Helper()
	commtest.Spawn(t, ranks, asRank(t, body), opts...)
}

// run runs body in a goroutine for each rank.
func run(t *testing.T, ranks int, opts []commtest.Option, body func(rank)) {
	t.Helper()
	commtest.Run(t, ranks, asRank(t, body), opts...)
}

func asRank(t *testing.T, body func(rank)) func(context.Context, *comm.Comm) error {
	return func(ctx context.Context, c *comm.Comm) error {
		body(rank{c, t, ctx})
		return nil
	}
}

func (r rank) ok(err error) {
	if err != nil {
		r.t.Helper()
		r.t.Fatalf("rank %d: %v", r.Rank(), err)
	}
}

func (r rank) wait(requests ...comm.Request) {
	r.t.Helper()
	for _, request := range requests {
		_, err := request.Wait()
		r.ok(err)
	}
}

func (r rank) barrier() {
	r.t.Helper()
	r.ok(r.Barrier(r.ctx))
}

func (r rank) notify(to int) {
	r.t.Helper()
	r.ok(r.Send(r.ctx, to, signalTag, nil))
}

func (r rank) await(from int) {
	r.t.Helper()
	_, err := r.Recv(r.ctx, from, signalTag, nil)
	r.ok(err)
}

// buffer returns ordinary memory, or Alloc memory that the test's end frees.
func (r rank) buffer(size int, alloc bool) []byte {
	r.t.Helper()
	if !alloc {
		return make([]byte, size)
	}
	buf, err := r.Alloc(size)
	r.ok(err)
	r.t.Cleanup(func() { require.NoError(r.t, r.Free(buf)) })
	return buf
}

// expect receives a message that must be pattern(size, seed).
func (r rank) expect(from, tag, size, seed int) comm.Status {
	r.t.Helper()
	buf := make([]byte, size)
	status, err := r.Recv(r.ctx, from, tag, buf)
	r.ok(err)
	require.Equal(r.t, size, status.Size)
	r.ok(verify(buf, seed))
	return status
}

// gone asserts that err reports the end of a rank.
func (r rank) gone(err error, peer int) {
	r.t.Helper()
	require.ErrorIs(r.t, err, comm.ErrPeerGone)
	var peerErr *comm.PeerError
	require.ErrorAs(r.t, err, &peerErr)
	require.Equal(r.t, peer, peerErr.Rank, "%v", err)
}

// eventually polls for something that no call can wait for.
func (r rank) eventually(what string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("rank %d: still waiting until %s", r.Rank(), what)
		}
	}
}

// awaitPending waits until the rank's dump shows a call that another goroutine is making.
func (r rank) awaitPending(text string) {
	r.t.Helper()
	r.eventually("the dump shows "+text, func() bool { return r.dumpShows(text) })
}

func (r rank) dumpShows(text string) bool {
	var dump strings.Builder
	_ = r.Dump(&dump) // a Builder takes every write
	return strings.Contains(dump.String(), text)
}

// timeoutWhenPending returns a context that times out once the given time has passed and the rank's
// dump shows a text. A plain deadline may pass before a call has begun, or has got that far.
func (r rank) timeoutWhenPending(text string, least time.Duration) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(r.ctx)
	timer := time.AfterFunc(least, func() {
		for ctx.Err() == nil && !r.dumpShows(text) {
			time.Sleep(time.Millisecond)
		}
		cancel(context.DeadlineExceeded)
	})
	return causeAsErr{ctx}, func() { timer.Stop(); cancel(nil) }
}

// causeAsErr is a context whose error is the cause of its end.
type causeAsErr struct{ context.Context }

func (c causeAsErr) Err() error { return context.Cause(c.Context) }

// useUpDescriptors leaves this process none to open, until restore is called.
func (r rank) useUpDescriptors() (restore func()) {
	const few = 256
	var limit unix.Rlimit
	r.ok(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	r.ok(unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: few, Max: limit.Max}))
	// A dial that has lost may be accepted at any moment, and gives its descriptors back later. So
	// this goes on until no dial is under way and there is still nothing to take.
	var ballast []int
	r.eventually("no descriptor comes free", func() bool {
		if suite.Dialling() {
			return false
		}
		taken, err := suite.TakeDescriptors(few)
		r.ok(err)
		ballast = append(ballast, taken...)
		return len(taken) == 0
	})
	return func() {
		for _, fd := range ballast {
			r.ok(unix.Close(fd))
		}
		r.ok(unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
	}
}

// together runs f in n goroutines.
func (r rank) together(n int, f func(i int) error) {
	r.t.Helper()
	errs := make(chan error, n)
	for i := range n {
		go func() { errs <- f(i) }()
	}
	for range n {
		r.ok(<-errs)
	}
}

// die ends this process as a crash would.
func die() {
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}

func liveHeap() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// fillAt writes the bytes of a seed's pattern that start at an offset, a
// multiple of 8. No two words of a pattern are alike. The race detector does
// not watch it, since it would check each byte by itself.
//
//go:norace
func fillAt(buf []byte, seed, offset int) {
	const step = 0x9e3779b97f4a7c15
	word := uint64(seed+1)*0xd1342543de82ef95 + uint64(offset/8)*step
	for ; len(buf) >= 8; buf, word = buf[8:], word+step {
		binary.LittleEndian.PutUint64(buf, word)
	}
	for i := range buf {
		buf[i] = byte(word >> (8 * i))
	}
}

// fill writes a seed's pattern by copies, which the race detector does watch.
func fill(buf []byte, seed int) []byte {
	var block [kib]byte
	for at := 0; at < len(buf); at += len(block) {
		part := block[:min(len(block), len(buf)-at)]
		fillAt(part, seed, at)
		copy(buf[at:], part)
	}
	return buf
}

func pattern(size, seed int) []byte { return fill(make([]byte, size), seed) }

// verify reports whether buf is the start of a seed's pattern.
func verify(buf []byte, seed int) error {
	var block [4 * kib]byte
	for at := 0; at < len(buf); at += len(block) {
		want := block[:min(len(block), len(buf)-at)]
		fillAt(want, seed, at)
		if !bytes.Equal(want, buf[at:at+len(want)]) {
			return fmt.Errorf("%d bytes of pattern %d differ in the block at %d", len(buf), seed, at)
		}
	}
	return nil
}

// A fuse is a context that ends when its error is asked for once too often.
// Fuses of growing length cancel a transfer at each point where it looks.
type fuse struct {
	context.Context
	cancel func()
	left   atomic.Int64
}

// newFuse also burns down when nobody looks for the given time.
func newFuse(looks int, limit time.Duration) *fuse {
	ctx, cancel := context.WithCancel(context.Background())
	timer := time.AfterFunc(limit, cancel)
	f := &fuse{Context: ctx, cancel: sync.OnceFunc(func() { timer.Stop(); cancel() })}
	f.left.Store(int64(looks))
	return f
}

func (f *fuse) Err() error {
	if f.left.Add(-1) < 0 {
		f.cancel()
	}
	return f.Context.Err()
}
