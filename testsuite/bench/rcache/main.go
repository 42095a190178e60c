// Rcache is the contender that times the rdma pool. The benchmark's driver builds and starts it.
// It mirrors ../ucx/rcache.c.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

func main() {
	leavePinned := flag.Bool("leave-pinned", true, "the value of pool_rdma_leave_pinned")
	flag.Parse()
	if err := protocol.Obey(0, func(driver protocol.Driver) error { return serve(driver, *leavePinned) }); err != nil {
		fmt.Fprintln(os.Stderr, "rcache:", err)
		os.Exit(1)
	}
}

// serve runs the driver's commands until it hangs up.
func serve(driver protocol.Driver, leavePinned bool) (err error) {
	fixtures := map[protocol.Workload]*fixture{}
	defer func() {
		for _, f := range fixtures {
			err = errors.Join(err, f.close())
		}
	}()
	about := fmt.Sprintf("%s, leave_pinned %t, GOMAXPROCS %d", runtime.Version(), leavePinned, runtime.GOMAXPROCS(0))
	return driver.Serve(about, func(cmd protocol.Command) (protocol.Reply, error) {
		if fixtures[cmd.Workload] == nil {
			f, err := newFixture(cmd.Workload, leavePinned)
			if err != nil {
				return protocol.Reply{}, err
			}
			fixtures[cmd.Workload] = f
		}
		return fixtures[cmd.Workload].measure(cmd.Warmup, cmd.Iters)
	})
}
