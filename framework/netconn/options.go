package netconn

import (
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

var (
	memoryLimit = params.Size("netconn_memory_limit", 512<<20, 0, 4<<30,
		"the most shared memory that all of a process's connections may map; further ones stay on their sockets")
	verbose = params.Bool("netconn_verbose", false,
		"log failed handshakes, and connections that stay on their sockets, through log/slog", params.Shared("verbose"))
)

func init() { params.Declare(memoryLimit, verbose) }

// An Option configures [Listen] or [Dial].
type Option func(*options)

type options struct {
	set      *params.Set
	mode     *fs.FileMode
	required bool
}

// WithParams supplies the parameters. The default is what [params.Load] gave the first time that
// this package needed it.
func WithParams(set *params.Set) Option { return func(o *options) { o.set = set } }

// WithMode sets the permissions of the socket file that Listen makes, which
// decide who may connect. Without it the umask does. Dial ignores it.
func WithMode(mode fs.FileMode) Option { return func(o *options) { o.mode = &mode } }

// RequireSharedMemory moves each connection to shared memory before its first byte. If that cannot
// be done, Dial fails, and a listener closes the connection instead of returning it from Accept.
func RequireSharedMemory() Option { return func(o *options) { o.required = true } }

func readOptions(opts []Option) (o options) {
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// An endpoint is what follows from a set of parameters.
type endpoint struct {
	set         *params.Set
	components  []transport.Component // those that can upgrade a socket, best first
	unavailable error                 // why there are none
}

// Making an endpoint costs more than a dial, so that of the default parameters and that of the
// latest others are kept.
var defaultEndpoint, latestEndpoint atomic.Pointer[endpoint]

func (o options) endpoint() (*endpoint, error) {
	kept := &defaultEndpoint
	if o.set != nil {
		kept = &latestEndpoint
	}
	if e := kept.Load(); e != nil && (o.set == nil || o.set == e.set) {
		return e, nil
	}
	set, err := params.Resolve(o.set)
	if err != nil {
		return nil, err
	}
	e := &endpoint{set: set}
	e.components, e.unavailable = transport.Select(set)
	if e.unavailable != nil && !errors.Is(e.unavailable, registry.ErrUnavailable) {
		return nil, e.unavailable
	}
	e.components = slices.DeleteFunc(e.components, func(c transport.Component) bool { return !c.Can(transport.Upgrade) })
	kept.Store(e)
	return e, nil
}

func (e *endpoint) log(message, address string, peer Credentials, cause error) {
	if verbose.Get(e.set) {
		slog.Info("netconn: "+message, "address", address, "peer_pid", peer.PID, "cause", cause)
	}
}
