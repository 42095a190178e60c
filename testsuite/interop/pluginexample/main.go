// Pluginexample is a hashicorp/go-plugin host and its plugin, whose calls go through rpc:
//
//	go run -C testsuite/interop ./pluginexample
//
// The host starts its own executable as the plugin. go-plugin still starts, checks and stops that
// process and carries its log, over its own connection. The service has a second socket.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	pb "google.golang.org/grpc/health/grpc_health_v1"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/netconn"
	"github.com/gomca/gomca/framework/rpc"
)

var handshake = plugin.HandshakeConfig{ProtocolVersion: 1, MagicCookieKey: "EXAMPLE_PLUGIN", MagicCookieValue: "health"}

// socketVariable tells the plugin where to listen.
const socketVariable = "EXAMPLE_PLUGIN_SOCKET"

type healthPlugin struct {
	plugin.NetRPCUnsupportedPlugin
	socket string
}

func (p healthPlugin) GRPCServer(*plugin.GRPCBroker, *grpc.Server) error {
	listener, err := netconn.Listen(p.socket)
	if err != nil {
		return err
	}
	server := rpc.NewServer()
	pb.RegisterHealthServer(server, health.NewServer())
	go func() { log.Fatal(server.Serve(listener)) }()
	return nil
}

func (p healthPlugin) GRPCClient(ctx context.Context, _ *plugin.GRPCBroker, _ *grpc.ClientConn) (any, error) {
	conn, err := rpc.Dial(ctx, p.socket)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() }) // when the plugin has exited
	return conn, nil
}

func main() {
	if socket := os.Getenv(socketVariable); socket != "" {
		plugin.Serve(&plugin.ServeConfig{
			HandshakeConfig: handshake,
			Plugins:         plugin.PluginSet{"health": healthPlugin{socket: socket}},
			GRPCServer:      plugin.DefaultGRPCServer,
		})
	} else if err := host(); err != nil {
		log.Fatal(err)
	}
}

func host() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "plugin") // only this user can enter it
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	socket := filepath.Join(dir, "rpc")
	cmd := exec.Command(self)
	cmd.Env = []string{socketVariable + "=" + socket} // go-plugin adds the host's environment
	client := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  handshake,
		Plugins:          plugin.PluginSet{"health": healthPlugin{socket: socket}},
		Cmd:              cmd,
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		Logger:           hclog.New(&hclog.LoggerOptions{Level: hclog.Warn}),
	})
	defer client.Kill()
	control, err := client.Client()
	if err != nil {
		return err
	}
	dispensed, err := control.Dispense("health")
	if err != nil {
		return err
	}
	conn := dispensed.(*rpc.ClientConn)
	reply, err := pb.NewHealthClient(conn).Check(context.Background(), &pb.HealthCheckRequest{})
	if err != nil {
		return err
	}
	fmt.Println(reply.GetStatus())
	fmt.Println("calls on the short cut:", conn.Stats().ShortCut)
	return nil
}
