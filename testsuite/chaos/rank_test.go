//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/params"
)

// What a rank's process inherits.
const (
	rankVar = "GOMCATEST_CHAOS" // the seed, the rank, the rendezvous and the secret
	boardFd = 3
)

// A rank is one process of a job.
type rank struct {
	*comm.Comm
	shrinking *comm.Comm
	plan      plan
	board     *board
	own       *rankBoard
	noise     noise
}

// beRank is the life of a rank's process. A fault ends the process, with its
// account on stderr.
func beRank(order string) {
	var r rank
	var seed uint64
	var number int
	var rendezvous, secret string
	_, err := fmt.Sscanf(order, "%d %d %q %q", &seed, &number, &rendezvous, &secret)
	r.must(err)
	r.board, _, err = mapBoard(boardFd)
	r.must(err)
	r.plan, r.own, r.noise = newPlan(seed), &r.board.ranks[number], r.board.noise[:]
	runtime.GOMAXPROCS(r.plan.setups[number].threads)
	debug.SetGCPercent(400)

	time.Sleep(time.Microsecond) // the first timer opens the runtime's own descriptors
	before, err := holdings()
	r.must(err)
	r.join(number, rendezvous, secret)
	r.work()
	// A connection outlasts Close for as long as the peer has a view.
	for deadline := time.Now().Add(5 * time.Second); leaks(before) != nil && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
		if r.board.viewed(number) {
			deadline = time.Now().Add(5 * time.Second)
		}
	}
	r.must(leaks(before))
}

func (r *rank) join(number int, rendezvous, secret string) {
	s := r.plan.setups[number]
	opts := []params.Option{
		params.Isolated(), params.With("strict", "true"),
		params.With("rank", strconv.Itoa(number)), params.With("size", strconv.Itoa(ranks)),
		params.With("rendezvous", rendezvous), params.With("secret", secret),
		params.With("transport", strings.Join(s.transports, ",")), params.With("single_copy_mechanism", s.mechanism),
	}
	if s.tiny {
		for name, value := range tinyLimits {
			opts = append(opts, params.With(name, value))
		}
	}
	set, err := params.Load(opts...)
	r.must(err)
	r.Comm, err = comm.Init(context.Background(), comm.WithParams(set))
	r.must(err)
	r.shrinking, err = r.Dup(context.Background())
	r.must(err)
	for i := 0; r.plan.warm && i < 16; i++ {
		r.must(r.Barrier(context.Background()))
	}
	r.own.joined.Store(true)
}

// work runs every kind of traffic at once, and closes the Comm when the job ends
// or, in the midst of it all, when the rank is told to leave.
func (r *rank) work() {
	var traffic, rest sync.WaitGroup
	for to := range ranks {
		for tag := range tags {
			traffic.Go(func() { r.sendStream(to, tag) })
		}
	}
	traffic.Go(r.starve)
	traffic.Go(r.receiveAll)
	traffic.Go(r.callCollectives)
	traffic.Go(r.shrinkRepeatedly)
	traffic.Go(r.useWindows)
	rest.Go(r.exposeWindows)
	done := make(chan struct{})
	rest.Go(func() {
		traffic.Wait()
		close(done)
	})
	for !r.own.leaving.Load() && (!isClosed(done) || !r.allCollected()) {
		time.Sleep(2 * time.Millisecond)
	}
	r.own.closing.Store(true)
	if err := r.Close(); err != nil && (!r.own.leaving.Load() || !strings.Contains(err.Error(), "dropped")) {
		r.must(err)
	}
	rest.Wait()
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// starve takes all of the rank's descriptors, or nearly all, now and then.
func (r *rank) starve() {
	d := r.plan.dice("starve", r.Rank())
	if !r.plan.starves || d.oneIn(2) {
		return
	}
	r.must(unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 256, Max: 256}))
	r.own.starved.Store(true)
	for r.busy() {
		var ballast []int
		for fd, err := unix.Dup(boardFd); err == nil; fd, err = unix.Dup(boardFd) {
			ballast = append(ballast, fd)
		}
		pauseAt := d.IntN(4)
		for i, fd := range ballast {
			if i == pauseAt {
				time.Sleep(d.upTo(100 * time.Millisecond))
			}
			r.must(unix.Close(fd))
		}
		time.Sleep(d.upTo(200 * time.Millisecond))
	}
}

// allCollected keeps Close from freeing a rank that is stuck in a collective call.
func (r *rank) allCollected() bool {
	for i := range ranks {
		if b := &r.board.ranks[i]; (!b.collected.Load() || !b.shrunk.Load()) && !b.gone() {
			return false
		}
	}
	return true
}

// busy reports whether the rank is to start more calls at random.
func (r *rank) busy() bool { return !r.board.ending.Load() && !r.own.closing.Load() }

var failing sync.Mutex

func (r *rank) failf(format string, args ...any) {
	failing.Lock() // for good: the first fault is the one to read
	fmt.Fprintf(os.Stderr, "FAULT: %s\n%s", fmt.Sprintf(format, args...), debug.Stack())
	if r.Comm != nil {
		_ = r.Dump(os.Stderr)
	}
	os.Exit(1)
}

func (r *rank) must(err error) {
	if err != nil {
		r.failf("%v", err)
	}
}

// judge ends the context of a call that needed a peer, or any, and returns its
// outcome. An error that the state of the job does not explain is a fault.
func (r *rank) judge(ctx *fuse, peer int, err error) outcome {
	o, ok := r.board.explain(r.Rank(), peer, ctx.Context.Err(), err)
	ctx.cancel()
	if !ok {
		r.failf("a call for rank %d may not fail with: %v", peer, err)
	}
	switch o {
	case cancelled:
		r.own.counts[cancellations].Add(1)
	case starved:
		r.own.counts[shortages].Add(1)
		time.Sleep(time.Millisecond) // the call is repeated, and should not fill the log
	}
	return o
}

// explain is the rule for errors.
func (b *board) explain(rank, peer int, ctxErr, err error) (o outcome, allowed bool) {
	blamed, ok := errors.AsType[*comm.PeerError](err)
	named := ok && (peer == comm.AnySource || peer == blamed.Rank)
	switch {
	case err == nil:
		return succeeded, true
	case errors.Is(err, comm.ErrPeerGone):
		return peerGone, named && blamed.Rank != rank && b.ranks[blamed.Rank].gone()
	case strings.Contains(err.Error(), "RLIMIT_NOFILE"):
		return starved, b.ranks[rank].starved.Load() || named && b.ranks[blamed.Rank].starved.Load()
	case errors.Is(err, comm.ErrClosed):
		return closed, b.ranks[rank].closing.Load()
	default:
		return cancelled, errors.Is(err, ctxErr)
	}
}

// A buffer is heap or Alloc memory.
type buffer struct {
	bytes     []byte
	allocated bool
}

// newBuffer returns zeroed memory of either kind.
func (r *rank) newBuffer(d dice, size int) buffer {
	if d.oneIn(2) {
		buf, err := r.Alloc(size)
		if r.judge(steady(), r.Rank(), err) == succeeded {
			if len(buf) != size || !allZero(buf) {
				r.failf("Alloc of %d bytes gave %d, or old contents", size, len(buf))
			}
			return buffer{buf, true}
		}
	}
	return buffer{bytes: make([]byte, size)}
}

func (r *rank) free(b buffer) {
	if b.allocated {
		r.must(r.Free(b.bytes))
	}
}

// holdings lists the descriptors and shared mappings of this process.
func holdings() ([]string, error) {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return nil, err
	}
	var held []string
	for line := range strings.Lines(string(maps)) {
		if strings.HasSuffix(strings.Fields(line)[1], "s") {
			held = append(held, "mapping "+strings.TrimSpace(line))
		}
	}
	fds, err := os.ReadDir("/proc/self/fd")
	for _, fd := range fds {
		// The one that listed the folder is closed by now.
		if target, err := os.Readlink("/proc/self/fd/" + fd.Name()); err == nil {
			held = append(held, "descriptor "+fd.Name()+" "+target)
		}
	}
	return held, err
}

// leaks reports what the process holds beyond some earlier holdings, and any
// goroutine but the caller's.
func leaks(before []string, opts ...goleak.Option) error {
	now, err := holdings()
	now = slices.DeleteFunc(now, func(h string) bool { return slices.Contains(before, h) })
	if len(now) > 0 {
		err = fmt.Errorf("leaked: %s", strings.Join(now, "\n"))
	}
	return errors.Join(err, goleak.Find(opts...))
}
