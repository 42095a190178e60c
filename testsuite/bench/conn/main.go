// Conn is the client (rank 0) or the server (rank 1) of the suite netconn. The benchmark's driver
// builds and starts it. Its two contenders differ only in the functions that listen and dial.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/netconn"
	"github.com/gomca/gomca/testsuite/bench/internal/host"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// A network makes the connections of one client and its server.
type network struct {
	prefix string // of the sockets' paths
	ownRPC bool   // package rpc instead of gRPC
	socket bool   // plain Unix sockets instead of netconn
}

func (n network) path(service protocol.Op) string { return n.prefix + "." + string(service) }

func (n network) listen(service protocol.Op) (net.Listener, error) {
	if n.socket || service == cpuService {
		return net.Listen("unix", n.path(service))
	}
	return netconn.Listen(n.path(service))
}

func (n network) dial(ctx context.Context, service protocol.Op) (net.Conn, error) {
	if n.socket || service == cpuService {
		return new(net.Dialer).DialContext(ctx, "unix", n.path(service))
	}
	return netconn.Dial(ctx, n.path(service))
}

func main() {
	n := network{prefix: os.Getenv(protocol.SocketEnv)}
	flag.BoolVar(&n.socket, "socket", false, "use plain Unix sockets")
	flag.BoolVar(&n.ownRPC, "rpc", false, "use package rpc for the operation rpc")
	oneCore := flag.Bool("one-core", false, "run on the first core that this process may use")
	flag.Parse()
	if *oneCore {
		if err := host.Confine(); err != nil {
			fmt.Fprintln(os.Stderr, "conn: moving to one core:", err)
			os.Exit(1)
		}
	}
	driver, err := net.Dial("unix", n.prefix)
	if err != nil {
		fmt.Fprintf(os.Stderr, "conn: only the benchmark's driver can start this program: %v\n", err)
		os.Exit(2)
	}
	if err := obey(context.Background(), driver, n); err != nil {
		fmt.Fprintln(os.Stderr, "conn:", err)
		fmt.Fprintln(driver, protocol.Reply{Kind: protocol.Fail, Text: err.Error()})
		os.Exit(1)
	}
}

// obey runs the driver's commands until it hangs up. The server only acknowledges them.
func obey(ctx context.Context, driver net.Conn, n network) error {
	rank, err := strconv.ParseInt(os.Getenv("GOMCA_RANK"), 10, 64)
	if err != nil {
		return fmt.Errorf("GOMCA_RANK: %w", err)
	}
	stopProfile, err := protocol.StartProfile(int(rank))
	if err != nil {
		return err
	}
	defer stopProfile()
	if rank == 1 {
		if err := startServer(n); err != nil {
			return err
		}
	}
	about := fmt.Sprintf("%s, GOMAXPROCS %d", runtime.Version(), runtime.GOMAXPROCS(0))
	fmt.Fprintln(driver, protocol.Reply{Kind: protocol.Ready, Value: rank, Text: about})

	c := &client{network: n, callers: map[protocol.Workload][]*caller{}}
	lines := bufio.NewScanner(driver)
	for lines.Scan() {
		cmd, err := protocol.ParseCommand(lines.Text())
		if err != nil {
			return err
		}
		reply := protocol.Reply{Kind: protocol.Done}
		if rank == 0 {
			if reply, err = c.measure(ctx, cmd); err != nil {
				return err
			}
		}
		fmt.Fprintln(driver, reply)
	}
	return lines.Err()
}
