package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gomca/gomca/framework/plugin/internal/wire"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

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
			Name: d.Name, Type: d.Type, Default: d.Default, Help: d.Help, Synonyms: d.Synonyms, Secret: d.Secret,
			Min: d.Min, Max: d.Max, Choices: d.Choices,
		})
	}
	return out
}

// lookup returns an instance's component and parameters. Those come from the
// host alone, which has read every source already.
func lookup[T any](byName func(*params.Set, string) (registry.Component[T], error), instance *wire.Instance) (*params.Set, registry.Component[T], error) {
	opts := []params.Option{params.Isolated()}
	for name, value := range instance.GetValues() {
		opts = append(opts, params.With(name, string(value)))
	}
	set, err := params.Load(opts...)
	if err != nil {
		return nil, registry.Component[T]{}, err
	}
	component, err := byName(set, instance.GetComponent())
	return set, component, err
}

func (s *server) OpenTransport(_ context.Context, request *wire.OpenTransportRequest) (*wire.Empty, error) {
	set, component, err := lookup(transport.Lookup, request.GetInstance())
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
