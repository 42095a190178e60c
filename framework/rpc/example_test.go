package rpc_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"google.golang.org/grpc/health"
	pb "google.golang.org/grpc/health/grpc_health_v1"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/netconn"
	"github.com/gomca/gomca/framework/rpc"
)

// The server and the client would usually be two programs. The service is gRPC's own health check.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	ctx, path := context.Background(), filepath.Join(os.TempDir(), fmt.Sprint("health-", os.Getpid()))

	listener, err := netconn.Listen(path)
	check(err)
	server := rpc.NewServer()
	pb.RegisterHealthServer(server, health.NewServer())
	go func() { check(server.Serve(listener)) }()
	defer server.GracefulStop()

	conn, err := rpc.Dial(ctx, path)
	check(err)
	defer conn.Close()
	reply, err := pb.NewHealthClient(conn).Check(ctx, &pb.HealthCheckRequest{})
	check(err)
	fmt.Println(reply.GetStatus())
	// Output: SERVING
}
