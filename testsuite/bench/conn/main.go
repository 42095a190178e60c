// Conn is the client (rank 0) or the server (rank 1) of the suite netconn. The benchmark's driver
// builds and starts it. Its two contenders differ only in the functions that listen and dial.
package main

import (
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
	if err := obey(context.Background(), n); err != nil {
		fmt.Fprintln(os.Stderr, "conn:", err)
		os.Exit(1)
	}
}

// obey runs the driver's commands until it hangs up. The server only acknowledges them.
func obey(ctx context.Context, n network) error {
	rank, err := strconv.Atoi(os.Getenv("GOMCA_RANK"))
	if err != nil {
		return fmt.Errorf("only the benchmark's driver can start this program: GOMCA_RANK: %w", err)
	}
	about := fmt.Sprintf("%s, GOMAXPROCS %d", runtime.Version(), runtime.GOMAXPROCS(0))
	return protocol.Obey(rank, func(driver protocol.Driver) error {
		if rank == 0 {
			c := &client{network: n, callers: map[protocol.Workload][]*caller{}}
			return driver.Serve(about, func(cmd protocol.Command) (protocol.Reply, error) { return c.measure(ctx, cmd) })
		}
		if err := startServer(n); err != nil {
			return err
		}
		return driver.Serve(about, func(protocol.Command) (protocol.Reply, error) { return protocol.Reply{Kind: protocol.Done}, nil })
	})
}
