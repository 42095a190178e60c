package netconn

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// An Option configures [Listen] or [Dial].
type Option func(*options)

type options struct {
	set  *params.Set
	mode *fs.FileMode
}

// WithParams supplies the parameters. The default is [params.Load].
func WithParams(set *params.Set) Option { return func(o *options) { o.set = set } }

// WithMode sets the permissions of the socket file that Listen makes, which
// decide who may connect. Without it the umask does. Dial ignores it.
func WithMode(mode fs.FileMode) Option { return func(o *options) { o.mode = &mode } }

// socketPath strips the schemes that gRPC's targets use.
func socketPath(address string) string {
	if path, ok := strings.CutPrefix(address, "unix://"); ok {
		return path
	}
	return strings.TrimPrefix(address, "unix:")
}

// An endpoint is the transports that one side can use, best first.
type endpoint struct {
	options
	names     []string
	upgraders []transport.Transport
	aside     error // why some cannot be used
}

func newEndpoint(opts []Option) (*endpoint, error) {
	e := &endpoint{}
	for _, opt := range opts {
		opt(&e.options)
	}
	var err error
	if e.set, err = params.Resolve(e.set); err != nil {
		return nil, err
	}
	components, err := transport.Select(e.set)
	if err != nil {
		return nil, err
	}
	for _, c := range components {
		if !slices.Contains(c.Abilities, transport.Upgrade) {
			continue
		}
		t, err := c.New(transport.Env{Params: e.set, Guests: true})
		if _, ok := t.(transport.Upgrader); err == nil && !ok {
			err = errors.Join(fmt.Errorf("transport %s declares %q but is no Upgrader", c.Name, transport.Upgrade), t.Close())
		}
		if _, system := errors.AsType[syscall.Errno](err); system || errors.Is(err, registry.ErrUnavailable) {
			e.aside = errors.Join(e.aside, err)
			continue
		}
		if err != nil {
			e.close()
			return nil, err
		}
		e.names, e.upgraders = append(e.names, c.Name), append(e.upgraders, t)
	}
	return e, nil
}

func (e *endpoint) close() {
	for _, t := range e.upgraders {
		_ = t.Close()
	}
}
