package plugin

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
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
	if os.Getenv(pluginHandshake.MagicCookieKey) != pluginHandshake.MagicCookieValue {
		fmt.Fprintf(os.Stderr, "%s is a gomca plugin, which is not run by hand: name its folder in the parameter plugin_path, and see gomca info\n",
			filepath.Base(os.Args[0]))
		os.Exit(1)
	}
	goplugin.Serve(&goplugin.ServeConfig{
		HandshakeConfig: pluginHandshake,
		Plugins:         goplugin.PluginSet{serviceName: service{server: &theServer}},
		GRPCServer:      goplugin.DefaultGRPCServer,
		Logger:          hclog.NewNullLogger(),
	})
	os.Exit(0)
}
