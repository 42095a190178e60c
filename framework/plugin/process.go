package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gomca/gomca/framework/plugin/internal/wire"
	"github.com/gomca/gomca/registry"
)

// maxReply bounds an answer: some eight million entries of Overlaps.
const maxReply = 256 << 20

// pluginHandshake's version numbers the service in package wire. It changes only when
// an old plugin would misunderstand a new host.
var pluginHandshake = goplugin.HandshakeConfig{
	ProtocolVersion:  2,
	MagicCookieKey:   "GOMCA__PLUGIN",
	MagicCookieValue: "component",
}

// service ties package wire to go-plugin.
type service struct {
	goplugin.NetRPCUnsupportedPlugin
	server wire.PluginServer // nil in a host
}

const serviceName = "gomca"

func (s service) GRPCServer(_ *goplugin.GRPCBroker, server *grpc.Server) error {
	wire.RegisterPluginServer(server, s.server)
	return nil
}

func (service) GRPCClient(_ context.Context, _ *goplugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return wire.NewPluginClient(conn), nil
}

// A process is a running plugin, as its host sees it.
type process struct {
	offer  *offer
	child  *child
	client *goplugin.Client
	rpc    wire.PluginClient
	users  int

	unlink sync.Once
	lost   atomic.Bool // it died or was killed, and takes no new users
}

// acquire returns the offer's process, starting one if need be.
func (o *offer) acquire() (*process, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if p := o.running; p == nil || p.lost.Load() || p.child.hasExited() {
		p, err := o.launch()
		if err != nil {
			return nil, o.errorf("%w", err)
		}
		o.running = p
	}
	o.running.users++
	return o.running, nil
}

// release undoes acquire. After the last, the process has been reaped.
func (o *offer) release(p *process) {
	o.mu.Lock()
	defer o.mu.Unlock()
	p.users--
	if p.users > 0 {
		return
	}
	if o.running == p {
		o.running = nil
	}
	p.stop()
}

func (o *offer) launch() (*process, error) {
	target, file, err := checkWriters(o.path)
	if err != nil {
		return nil, err
	}
	if !sameVersion(file, o.file) {
		return nil, errors.New("the file has changed since it was selected; try again")
	}
	if err := checkPins(o.pins, filepath.Base(o.path), target); err != nil {
		return nil, err
	}
	root, err := socketRoot()
	if err != nil {
		return nil, err
	}
	p := &process{offer: o, child: &child{path: o.path, target: target}}
	p.client = goplugin.NewClient(&goplugin.ClientConfig{
		HandshakeConfig:  pluginHandshake,
		Plugins:          goplugin.PluginSet{serviceName: service{}},
		AllowedProtocols: []goplugin.Protocol{goplugin.ProtocolGRPC},
		RunnerFunc: func(_ hclog.Logger, cmd *exec.Cmd, socketDir string) (runner.Runner, error) {
			p.child.env, p.child.socketDir = cmd.Env, socketDir
			return p.child, nil
		},
		UnixSocketConfig: &goplugin.UnixSocketConfig{TempDir: root},
		StartTimeout:     o.timeout,
		Logger:           hclog.NewNullLogger(),
		SyncStdout:       os.Stderr, // the host's standard output is not a plugin's to write
		SyncStderr:       os.Stderr,
		GRPCDialOptions:  []grpc.DialOption{grpc.WithIdleTimeout(0)}, // the socket cannot be dialled twice
	})
	if err := p.connect(); err != nil {
		p.child.kill()
		p.stop()
		return nil, p.explainStart(err)
	}
	return p, nil
}

// maxSocketRoot is the longest path of a folder that leaves room in a socket's address.
const maxSocketRoot = 60

// socketRoot returns the first folder in which a plugin's socket can be made. A container with
// a read-only root still has /dev/shm.
func socketRoot() (string, error) {
	var reasons []string
	for _, dir := range slices.Compact([]string{os.TempDir(), "/tmp", "/dev/shm"}) {
		if len(dir) > maxSocketRoot {
			reasons = append(reasons, fmt.Sprintf("%s is longer than %d bytes", dir, maxSocketRoot))
			continue
		}
		trial, err := os.MkdirTemp(dir, "plugin-dir")
		if err == nil {
			return dir, os.Remove(trial)
		}
		reasons = append(reasons, err.Error())
	}
	return "", fmt.Errorf("no folder can hold its socket (%s); set TMPDIR to a writable folder", strings.Join(reasons, "; "))
}

func (p *process) connect() error {
	if _, err := p.client.Start(); err != nil {
		return err
	}
	// go-plugin opens streams of its own, with no deadline.
	watchdog := time.AfterFunc(p.offer.timeout, p.child.kill)
	defer watchdog.Stop()
	protocol, err := p.client.Client()
	if err != nil {
		return err
	}
	rpc, err := protocol.Dispense(serviceName)
	if err != nil {
		return err
	}
	p.rpc = rpc.(wire.PluginClient)
	return nil
}

// explainStart words go-plugin's failures, which have no types, for gomca's users.
func (p *process) explainStart(err error) error {
	first, _, _ := strings.Cut(err.Error(), "\n")
	printed, unrecognized := strings.CutPrefix(first, "Unrecognized remote plugin message: ")
	switch {
	case unrecognized && printed != "":
		return fmt.Errorf("it printed %.200q before its handshake; it must leave standard output alone until plugin.Serve", printed)
	case unrecognized || strings.HasPrefix(first, "plugin exited"):
		return fmt.Errorf("it ended (%s) without a handshake; its main must print nothing and call plugin.Serve", p.child.exitStatus())
	case strings.HasPrefix(first, "timeout"):
		return fmt.Errorf("it made no handshake within %v (plugin_timeout), and was killed", p.offer.timeout)
	case strings.Contains(first, "API version"):
		return fmt.Errorf("it speaks another version of the plugin protocol; rebuild it with this program's gomca: %w", err)
	default:
		return fmt.Errorf("starting it: %w", err)
	}
}

// stop ends the process and frees all that belongs to it.
func (p *process) stop() {
	p.child.dismiss()
	p.client.Kill() // has no deadline, so it comes when nobody is left to wait for
	p.child.removeSocket()
}

// call makes one RPC, with a deadline. Errors name the plugin. If the process
// fails, rather than the component in it, it is killed: a late call could
// otherwise take effect after its caller had given up.
func call[Request, Reply any](
	p *process, method func(wire.PluginClient, context.Context, Request, ...grpc.CallOption) (Reply, error), request Request,
) (Reply, error) {
	o := p.offer
	ctx, cancel := context.WithTimeout(context.Background(), o.timeout)
	defer cancel()
	reply, err := method(p.rpc, ctx, request, grpc.MaxCallRecvMsgSize(maxReply))
	// With the socket gone, nothing is left behind however the two sides end.
	p.unlink.Do(p.child.removeSocket)
	if err == nil {
		return reply, nil
	}
	s := status.Convert(err)
	switch s.Code() {
	case codes.FailedPrecondition:
		return reply, registry.Unavailable("%w", o.errorf("%s", s.Message()))
	case codes.Unknown, codes.ResourceExhausted:
		return reply, o.errorf("%s", s.Message())
	}
	p.lost.Store(true)
	defer p.child.kill()
	if deadline, _ := ctx.Deadline(); !time.Now().Before(deadline) {
		return reply, o.errorf("it did not answer within %v (plugin_timeout), and was killed", o.timeout)
	}
	p.child.awaitExit()
	if p.child.hasExited() {
		return reply, o.errorf("it died (%s)", p.child.exitStatus())
	}
	return reply, o.errorf("it broke the protocol, and was killed: %w", err)
}
