package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/plugin/internal/wire"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// The test binary is every fixture: the name that it runs under says which.

// hostVariable makes the binary a host that opens the cache it names, then waits.
const hostVariable = "FIXTURE_HOST"

// patience is how long a plugin may take over what must succeed.
const patience = 20 * time.Second

// fixtureBinary is a copy of the test binary that only its owner can write.
var fixtureBinary string

func TestMain(m *testing.M) {
	if parts := fileName.FindStringSubmatch(filepath.Base(os.Args[0])); parts != nil {
		runFixture(parts[1], parts[2])
	}
	if name := os.Getenv(hostVariable); name != "" {
		_, err := cache.Open(nil, name)
		must(err)
		fmt.Println("open")
		time.Sleep(time.Minute)
		return
	}
	dir, err := os.MkdirTemp("", "fixture")
	must(err)
	defer func() { must(os.RemoveAll(dir)) }()
	self, err := os.Executable()
	must(err)
	image, err := os.ReadFile(self)
	must(err)
	fixtureBinary = filepath.Join(dir, "fixture")
	must(os.WriteFile(fixtureBinary, image, 0o700))
	m.Run()
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func runFixture(framework, name string) {
	must(os.WriteFile(os.Args[0]+".pid", []byte(strconv.Itoa(os.Getpid())), 0o600))
	switch name {
	case "chatty":
		fmt.Println("hello, world")
	case "quits":
		os.Exit(7)
	case "stuck":
		time.Sleep(time.Minute)
	case "stuck_loudly":
		fmt.Fprintln(os.Stderr, "stuck")
		time.Sleep(time.Minute)
	case "new_protocol":
		pluginHandshake.ProtocolVersion++
	case "new_interface":
		goplugin.Serve(&goplugin.ServeConfig{
			HandshakeConfig: pluginHandshake, Plugins: goplugin.PluginSet{serviceName: service{server: newInterface{}}},
			GRPCServer: goplugin.DefaultGRPCServer, Logger: hclog.NewNullLogger(),
		})
	case "misnamed":
		name = "other"
	}
	if framework == "transport" {
		registerFixtureTransport(name)
	} else {
		registerFixtureCache(name)
	}
	Serve()
}

type newInterface struct{ wire.UnimplementedPluginServer }

func (newInterface) Describe(context.Context, *wire.DescribeRequest) (*wire.Component, error) {
	return &wire.Component{Version: 2}, nil
}

// registerFixtureTransport offers sm under another name.
func registerFixtureTransport(name string) {
	transport.Register(transport.Component{
		Name: name, Abilities: []registry.Ability{transport.Processes, transport.Attach},
		New: func(env transport.Env) (transport.Transport, error) {
			sm, err := transport.Lookup(env.Params, "sm")
			if err != nil {
				return nil, err
			}
			return sm.New(env)
		},
	})
}

func registerFixtureCache(name string) {
	prefix := "cache_" + name + "_"
	limit := params.Size(prefix+"limit", 4096, 1, 1<<20, "A size.", params.Synonyms(name+"_limit"))
	token := params.String(prefix+"token", "", "A secret.", params.Secret())
	mode := params.Enum(prefix+"mode", "work", []string{"work", "echo", "absent", "die", "hang"}, "What goes wrong.")
	cache.Register(cache.Component{
		Name: name, Synonyms: []string{name + "2"}, Priority: 3, Help: "a fixture",
		Params: []params.Decl{limit, token, mode}, Abilities: []registry.Ability{"juggling"},
		Check: func(set *params.Set) error {
			if mode.Get(set) == "absent" {
				return errors.New("no such device")
			}
			return nil
		},
		New: func(set *params.Set) (cache.Driver, error) {
			if mode.Get(set) == "echo" {
				return nil, fmt.Errorf("limit %d, token %s", limit.Get(set), token.Get(set))
			}
			flat, err := cache.Lookup(set, "flat")
			if err != nil {
				return nil, err
			}
			driver, err := flat.New(set)
			return faultyCache{driver, mode.Get(set)}, err
		},
	})
}

type faultyCache struct {
	cache.Driver
	mode string
}

func (c faultyCache) Cover(r cache.Range) (cache.Entry, bool, error) {
	switch c.mode {
	case "die":
		syscall.Exit(9)
	case "hang":
		time.Sleep(time.Minute)
	}
	return c.Driver.Cover(r)
}

// install returns the path of a fixture, alone in a new folder.
func install(t testing.TB, file string) string {
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o700))
	path := filepath.Join(dir, file)
	require.NoError(t, os.Symlink(fixtureBinary, path))
	return path
}

// finding returns parameters that find the plugin at path, and the given "name=value" ones.
func finding(t testing.TB, path string, settings ...string) *params.Set {
	opts := []params.Option{params.Isolated(), params.With("plugin_path", filepath.Dir(path)), params.With("plugin_timeout", patience.String())}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		opts = append(opts, params.With(name, value))
	}
	set, err := params.Load(opts...)
	require.NoError(t, err)
	return set
}

// lastPid returns the id of the latest process of the fixture at path.
func lastPid(t testing.TB, path string) int {
	text, err := os.ReadFile(path + ".pid")
	require.NoError(t, err)
	pid, err := strconv.Atoi(string(text))
	require.NoError(t, err)
	return pid
}

func requireReaped(t testing.TB, path string) {
	require.ErrorIs(t, syscall.Kill(lastPid(t, path), 0), syscall.ESRCH)
}

// requireNoChild is requireReaped for a plugin that may have been killed before it could note its id.
// No other test may be running.
func requireNoChild(t testing.TB) {
	_, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
	require.ErrorIs(t, err, syscall.ECHILD)
}

// setTimeout changes the timeout of a plugin that was found with the usual one, and has no call under way.
func setTimeout(path string, timeout time.Duration) {
	o, _ := offers.Load(offerKey{path: path, timeout: patience})
	o.(*offer).timeout = timeout
}

func closeAtEnd(t testing.TB, c io.Closer) { t.Cleanup(func() { require.NoError(t, c.Close()) }) }
