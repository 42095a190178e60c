// Rcache is the contender that times the rdma pool. The benchmark's driver builds and starts it.
// It mirrors ../ucx/rcache.c.
package main

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"runtime"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

func main() {
	leavePinned := flag.Bool("leave-pinned", true, "the value of pool_rdma_leave_pinned")
	flag.Parse()
	driver, err := net.Dial("unix", os.Getenv(protocol.SocketEnv))
	if err != nil {
		fmt.Fprintf(os.Stderr, "rcache: only the benchmark's driver can start this program: %v\n", err)
		os.Exit(2)
	}
	if err := serve(driver, *leavePinned); err != nil {
		fmt.Fprintln(os.Stderr, "rcache:", err)
		fmt.Fprintln(driver, protocol.Reply{Kind: protocol.Fail, Text: err.Error()})
		os.Exit(1)
	}
}

// serve runs the driver's commands until it hangs up.
func serve(driver net.Conn, leavePinned bool) (err error) {
	stopProfile, err := protocol.StartProfile(0)
	if err != nil {
		return err
	}
	defer stopProfile()
	about := fmt.Sprintf("%s, leave_pinned %t, GOMAXPROCS %d", runtime.Version(), leavePinned, runtime.GOMAXPROCS(0))
	fmt.Fprintln(driver, protocol.Reply{Kind: protocol.Ready, Text: about})

	fixtures := map[protocol.Workload]*fixture{}
	defer func() {
		for _, f := range fixtures {
			err = errors.Join(err, f.close())
		}
	}()
	lines := bufio.NewScanner(driver)
	for lines.Scan() {
		cmd, err := protocol.ParseCommand(lines.Text())
		if err != nil {
			return err
		}
		f, ok := fixtures[cmd.Workload]
		if !ok {
			if f, err = newFixture(cmd.Workload, leavePinned); err != nil {
				return err
			}
			fixtures[cmd.Workload] = f
		}
		reply, err := f.measure(cmd.Warmup, cmd.Iters)
		if err != nil {
			return err
		}
		fmt.Fprintln(driver, reply)
	}
	return lines.Err()
}
