package plugin

import (
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/plugin/internal/wire"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

const (
	maxParameters = 256
	// retryAfter is how long a failure to describe a plugin is remembered, so
	// that one that hangs does not delay every selection.
	retryAfter = time.Minute
)

// An offer is one version of a plugin's file, under one set of pins and one
// timeout, and what it said of itself.
type offer struct {
	candidate
	file    os.FileInfo
	pins    []string
	timeout time.Duration

	// Set once, by learn.
	once        sync.Once
	description *wire.Component
	params      []params.Decl
	err         error
	learnt      time.Time

	mu      sync.Mutex
	running *process // guarded by mu, as are the users of every process
}

type offerKey struct {
	path, pins string
	timeout    time.Duration
}

var offers sync.Map // offerKey to *offer

// offerOf checks that the file may run, and returns its description.
func offerOf(set *params.Set, c candidate) (*offer, error) {
	_, file, err := checkWriters(c.path)
	if err != nil {
		return nil, c.errorf("%w", err)
	}
	fresh := &offer{candidate: c, file: file, pins: pinsParam.Get(set), timeout: timeoutParam.Get(set)}
	key := offerKey{c.path, strings.Join(fresh.pins, ","), fresh.timeout}
	for {
		stored, _ := offers.LoadOrStore(key, fresh)
		o := stored.(*offer)
		o.once.Do(func() { o.err, o.learnt = o.learn(), time.Now() })
		if o == fresh || sameVersion(o.file, file) && (o.err == nil || time.Since(o.learnt) < retryAfter) {
			return o, o.err
		}
		offers.CompareAndDelete(key, o)
	}
}

func sameVersion(a, b os.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
}

// learn runs the plugin for its description, and declares its parameters.
func (o *offer) learn() error {
	p, err := o.acquire()
	if err != nil {
		return err
	}
	defer o.release(p)
	o.description, err = call(p, wire.PluginClient.Describe, &wire.DescribeRequest{Framework: o.framework, Component: o.component})
	if err != nil {
		return err
	}
	if n := len(o.description.GetParameters()); n > maxParameters {
		return o.errorf("it has %d parameters, and the limit is %d", n, maxParameters)
	}
	prefix := o.framework + "_" + o.component + "_"
	for _, d := range o.description.GetParameters() {
		if !strings.HasPrefix(d.GetName(), prefix) {
			return o.errorf("the name of its parameter %.80q must start with %s", d.GetName(), prefix)
		}
		param, err := declare(d)
		if err != nil {
			return o.errorf("%w", err)
		}
		o.params = append(o.params, param)
	}
	if ours, theirs := interfaceVersions[o.framework], o.description.GetVersion(); theirs != ours {
		return o.errorf("it has version %d of the %s interface, and this program has version %d; update the older of the two", theirs, o.framework, ours)
	}
	return nil
}

// interfaceVersions are those of the frameworks' interfaces that the proxies implement.
var interfaceVersions = map[string]int64{"cache": 1, "transport": 1}

func componentOf[T any](o *offer) registry.Component[T] {
	d := o.description
	c := registry.Component[T]{
		Name:     o.component,
		Synonyms: d.GetSynonyms(),
		Priority: int(d.GetPriority()),
		Help:     strings.TrimSpace(d.GetHelp() + " (plugin " + o.path + ")"),
		Version:  int(d.GetVersion()),
		Params:   o.params,
		Check:    o.check,
		Notes:    func(*params.Set) []string { return slices.Clone(d.GetNotes()) },
	}
	for _, ability := range d.GetAbilities() {
		c.Abilities = append(c.Abilities, registry.Ability(ability))
	}
	return c
}

// check repeats what the component's Check said of the default parameters.
// With any others, it runs in the plugin when an instance is opened.
func (o *offer) check(set *params.Set) error {
	if reason := o.description.GetUnavailable(); reason != "" && len(o.instance(set).GetValues()) == 0 {
		return o.errorf("%s", reason)
	}
	return nil
}

func (o *offer) instance(set *params.Set) *wire.Instance {
	values := map[string][]byte{}
	for _, param := range o.params {
		if text := params.String(param.Name(), "", "", params.Synonyms(param.Describe().Synonyms...)).Get(set); text != "" {
			values[param.Name()] = []byte(text)
		}
	}
	return &wire.Instance{Component: o.component, Values: values}
}

func (o *offer) openTransport(env transport.Env) (transport.Transport, error) {
	return newRemoteTransport(o.path, func(socketAddress string) (func() error, error) {
		p, err := o.acquire()
		if err != nil {
			return nil, err
		}
		_, err = call(p, wire.PluginClient.OpenTransport, &wire.OpenTransportRequest{
			Instance: o.instance(env.Params), SocketAddress: socketAddress,
			Secret: env.Secret, Host: env.Host, MultiHost: env.MultiHost, SocketPrefix: env.SocketPrefix,
		})
		if err != nil {
			o.release(p)
			return nil, err
		}
		return sync.OnceValue(func() error { o.release(p); return nil }), nil
	})
}
