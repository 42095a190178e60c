package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gomca/gomca/framework/plugin/internal/wire"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

const (
	// lifelineVariable is set when lifelineFd is a pipe that only the host holds open.
	lifelineVariable = "GOMCA__LIFELINE"
	lifelineFd       = 3
	// closeGrace is how long instances have to close once the host has gone.
	closeGrace = 500 * time.Millisecond
)

var theServer server

// The watch begins before main, so that a plugin stuck short of Serve exits too.
func init() {
	if os.Getenv(lifelineVariable) != "" {
		_ = os.Unsetenv(lifelineVariable)
		syscall.CloseOnExec(lifelineFd)
		go exitWithHost(os.NewFile(lifelineFd, "lifeline"), os.Getenv(goplugin.EnvUnixSocketDir))
	}
}

func exitWithHost(lifeline io.Reader, socketDir string) {
	_, _ = io.Copy(io.Discard, lifeline)
	if socketDir != "" {
		sockets, _ := filepath.Glob(filepath.Join(socketDir, "plugin*"))
		for _, path := range append(sockets, socketDir) {
			_ = os.Remove(path)
		}
	}
	exit := func() { syscall.Exit(0) } // os.Exit lingers for a second under the race detector
	time.AfterFunc(closeGrace, exit)
	var wg sync.WaitGroup
	for handle := range theServer.instances.Range {
		wg.Go(func() { _ = theServer.close(handle.(uint64)) })
	}
	wg.Wait()
	exit()
}

// Serve turns the program into a plugin, and never returns. Call it from main,
// having printed nothing on standard output.
//
// It serves the cache or transport, among those that the program has registered,
// that the name of its file asks for: gomca-<framework>-<component>. Links let
// one executable serve several. Run by hand, it says what it is and exits with
// status 1.
func Serve() {
	if os.Getenv(handshake.MagicCookieKey) != handshake.MagicCookieValue {
		fmt.Fprintf(os.Stderr, "%s is a gomca plugin, which is not run by hand: name its folder in the parameter plugin_path, and see gomca info\n",
			filepath.Base(os.Args[0]))
		os.Exit(1)
	}
	goplugin.Serve(&goplugin.ServeConfig{
		HandshakeConfig: handshake,
		Plugins:         goplugin.PluginSet{serviceName: service{server: &theServer}},
		GRPCServer:      goplugin.DefaultGRPCServer,
		Logger:          hclog.NewNullLogger(),
	})
	os.Exit(0)
}

// server is the plugin's side of the service.
type server struct {
	wire.UnimplementedPluginServer
	lastHandle atomic.Uint64
	instances  sync.Map // handle to io.Closer
}

var errNoInstance = errors.New("its constructor returned neither an instance nor an error")

func (s *server) keep(instance io.Closer) (handle uint64) {
	handle = s.lastHandle.Add(1)
	s.instances.Store(handle, instance)
	return handle
}

// close forgets an instance only once it has closed, so that exitWithHost waits
// for a Close under way.
func (s *server) close(handle uint64) error {
	instance, ok := s.instances.Load(handle)
	if !ok {
		return nil
	}
	defer s.instances.Delete(handle)
	return instance.(io.Closer).Close()
}

func (*server) Describe(_ context.Context, request *wire.DescribeRequest) (*wire.Component, error) {
	defaults, err := params.Load(params.Isolated())
	if err != nil {
		return nil, encodeError(err)
	}
	frameworks, err := registry.Describe(defaults)
	if err != nil {
		return nil, encodeError(err)
	}
	var names []string
	for _, f := range frameworks {
		for _, c := range f.Components {
			if f.Name == request.GetFramework() && c.Name == request.GetComponent() {
				return encodeComponent(f.Version, c), nil
			}
			if _, served := interfaceVersions[f.Name]; served {
				names = append(names, "gomca-"+f.Name+"-"+c.Name)
			}
		}
	}
	if len(names) == 0 {
		return nil, errors.New("it registers no cache or transport; its main must import the component's package")
	}
	return nil, fmt.Errorf("it has no %s named %s; the file's name must be one of: %s",
		request.GetFramework(), request.GetComponent(), strings.Join(names, ", "))
}

func encodeComponent(version int, c registry.ComponentInfo) *wire.Component {
	out := &wire.Component{Version: int64(version), Priority: int64(c.Priority), Help: c.Help, Synonyms: c.Synonyms, Notes: c.Notes}
	if c.Unavailable != nil {
		out.Unavailable = c.Unavailable.Error()
	}
	for _, ability := range c.Abilities {
		out.Abilities = append(out.Abilities, string(ability))
	}
	for _, param := range c.Params[1:] { // the host's registry declares the priority
		d := param.Describe()
		out.Parameters = append(out.Parameters, &wire.Parameter{
			Name: d.Name, Type: d.Type, Default: d.Default, Range: d.Range, Help: d.Help, Synonyms: d.Synonyms, Secret: d.Secret,
		})
	}
	return out
}

// lookup returns an instance's component and parameters. Those come from the
// host alone, which has read every source already.
func lookup[T any](f *registry.Framework[T], instance *wire.Instance) (*params.Set, registry.Component[T], error) {
	opts := []params.Option{params.Isolated()}
	for name, value := range instance.GetValues() {
		opts = append(opts, params.With(name, string(value)))
	}
	set, err := params.Load(opts...)
	if err != nil {
		return nil, registry.Component[T]{}, err
	}
	component, err := f.Lookup(set, instance.GetComponent())
	return set, component, err
}

func (s *server) OpenTransport(_ context.Context, request *wire.OpenTransportRequest) (*wire.Empty, error) {
	set, component, err := lookup(transports, request.GetInstance())
	if err != nil {
		return nil, encodeError(err)
	}
	err = serveTransport(request.GetSocketAddress(), func() (transport.Transport, error) {
		t, err := component.New(transport.Env{
			Params: set, Secret: request.GetSecret(), Host: request.GetHost(),
			MultiHost: request.GetMultiHost(), SocketPrefix: request.GetSocketPrefix(),
		})
		if err != nil {
			return nil, err
		}
		if t == nil {
			return nil, errNoInstance
		}
		return &keptTransport{Transport: t, server: s, handle: s.keep(closeOnce(sync.OnceValue(t.Close)))}, nil
	})
	return &wire.Empty{}, encodeError(err)
}

// A keptTransport is closed by whichever comes first: its proxy, or the end of the host.
type keptTransport struct {
	transport.Transport
	server *server
	handle uint64
}

func (t *keptTransport) Close() error { return t.server.close(t.handle) }

type closeOnce func() error

func (f closeOnce) Close() error { return f() }

// encodeError gives a component's error a code that the host cannot take for a
// failure of the process, whatever the error wraps.
func encodeError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, registry.ErrUnavailable):
		return status.Error(codes.FailedPrecondition, err.Error())
	default:
		return status.Error(codes.Unknown, err.Error())
	}
}
