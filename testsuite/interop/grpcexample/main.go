// Grpcexample serves and calls gRPC's standard health service over shared memory:
//
//	go run -C testsuite/interop ./grpcexample serve /tmp/rpc.sock &
//	go run -C testsuite/interop ./grpcexample check /tmp/rpc.sock
//
// The server changes its listener and the client adds a dialer. Services and
// generated code stay as they are.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/netconn"
)

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	switch {
	case len(args) == 2 && args[0] == "serve":
		return serve(ctx, args[1])
	case len(args) == 2 && args[0] == "check":
		return check(ctx, args[1])
	}
	return fmt.Errorf("usage: %s serve SOCKET | check SOCKET", os.Args[0])
}

func serve(ctx context.Context, socket string) error {
	listener, err := netconn.Listen(socket) // was net.Listen("unix", socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	healthpb.RegisterHealthServer(server, health.NewServer())
	context.AfterFunc(ctx, server.GracefulStop)
	log.Print("listening at ", socket)
	return server.Serve(listener)
}

func check(ctx context.Context, socket string) error {
	socket, err := filepath.Abs(socket) // unix:// takes no relative path
	if err != nil {
		return err
	}
	conn, err := grpc.NewClient("unix://"+socket,
		grpc.WithContextDialer(dial), // the one new line
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()

	reply, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{})
	if err != nil {
		return err
	}
	fmt.Println(reply.GetStatus())
	return nil
}

func dial(ctx context.Context, address string) (net.Conn, error) { return netconn.Dial(ctx, address) }
