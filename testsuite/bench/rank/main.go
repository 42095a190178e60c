// Rank is one rank of the gomca contender. The benchmark's driver builds and starts it.
// Its messages and collectives mirror ../mpi/rank.c, loop for loop.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

func main() {
	r := &runner{frames: map[int][]byte{}}
	flag.IntVar(&r.frameSize, "frame-size", 0, "hand over frames of this many bytes, whatever the command says")
	flag.BoolVar(&r.byKey, "by-key", false, "call Put and Get with a key instead of through a Remote")
	flag.BoolVar(&r.localCopy, "local-copy", false, "copy within this process instead of calling Get or sending")
	flag.BoolVar(&r.bareLine, "line", false, "pass one shared cache line instead of sending")
	flag.BoolVar(&r.plainBytes, "bytes", false, "send the bytes of a struct without encoding them")
	flag.BoolVar(&r.pair, "pair", false, "only ranks 0 and 1 work; the others connect to them and wait")
	flag.BoolVar(&r.oneThread, "one-thread", false, "do the work of many goroutines in one")
	flag.IntVar(&r.greeted, "greeted", 0, "first have every rank send every other this many messages")
	flag.BoolVar(&r.waiter, "waiter", false, "keep a goroutine waiting for a message that never comes")
	flag.IntVar(&r.posted, "posted", 0, "keep this many receives posted, each for a tag of its own")
	cancellable := flag.Bool("cancellable", false, "give every call a context that could end")
	flag.Parse()
	ctx := context.Background()
	if *cancellable {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		_ = cancel // the process ends instead
	}
	if err := r.join(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "rank:", err)
		os.Exit(1)
	}
}

// join lives the life of a rank.
func (r *runner) join(ctx context.Context) (err error) {
	c, err := comm.Init(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	r.comm, r.rank, r.peer = c, c.Rank(), (c.Rank()+1)%c.Size()
	if err := r.greet(ctx); err != nil {
		return err
	}
	if r.pair && r.rank >= 2 {
		return r.standBy(ctx)
	}
	if err := r.gatherCrowd(ctx); err != nil {
		return err
	}
	return protocol.Obey(r.rank, func(driver protocol.Driver) error { return r.serve(ctx, driver) })
}

// serve runs the driver's commands until it hangs up.
func (r *runner) serve(ctx context.Context, driver protocol.Driver) error {
	if err := r.meet(ctx); err != nil {
		return err
	}
	var transport string
	for _, peer := range r.comm.Stats().Peers {
		transport = cmp.Or(transport, peer.Transport)
	}
	about := fmt.Sprintf("%s, transport %s, GOMAXPROCS %d", runtime.Version(), transport, runtime.GOMAXPROCS(0))
	return driver.Serve(about, func(cmd protocol.Command) (protocol.Reply, error) { return r.measure(ctx, cmd) })
}
