package interop

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/netconn"
	"github.com/gomca/gomca/params"
)

const (
	// serverVariable makes the test binary the server of that name.
	serverVariable = "INTEROP_SERVER"
	// timeout ends a test that hangs.
	timeout = 2 * time.Minute
)

var servers = map[string]func(net.Listener) error{
	"grpc":  serveGRPC,
	"http":  serveHTTP,
	"https": serveHTTPS,
	"tls":   serveTLS,
	"rpc":   serveRPC,
	"stock": serveStock,
}

func TestMain(m *testing.M) {
	if name := os.Getenv(serverVariable); name != "" {
		log.Fatal(runServer(name, os.Args[1]))
	}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "GOMCA_") {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

// runServer serves until it is killed, or the test that started it is.
func runServer(name, socket string) error {
	listener, err := netconn.Listen(socket)
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	fmt.Println("ready")
	return servers[name](listener)
}

// A link is a socket path, and the transport that connections to it must use.
type link struct {
	t                 *testing.T
	ctx               context.Context
	socket, transport string
	dials             atomic.Int32 // that succeeded
}

// eachTransport runs test once for each way that bytes can travel.
func eachTransport(t *testing.T, test func(*testing.T, *link)) {
	for _, c := range []struct{ transport, parameter string }{{"vader", "vader"}, {"sm", "sm"}, {"socket", "self"}} {
		t.Run(c.transport, func(t *testing.T) {
			if c.transport != "socket" && runtime.GOOS != "linux" {
				require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "shared memory needs Linux")
				t.Skip("shared memory needs Linux")
			}
			dir, err := os.MkdirTemp("", "interop") // t.TempDir can be too long for a socket
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
			t.Setenv("XDG_CONFIG_HOME", dir)
			t.Setenv("GOMCA_TRANSPORT", c.parameter)
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			test(t, &link{t: t, ctx: ctx, socket: filepath.Join(dir, "socket"), transport: c.transport})
		})
	}
}

// params are the present test's. Those that netconn reads by itself would be the first test's.
func (l *link) params() *params.Set {
	set, err := params.Load()
	assert.NoError(l.t, err)
	return set
}

// dial refuses a connection on another transport, so that a fallback cannot pass
// for shared memory.
func (l *link) dial(ctx context.Context, address string) (net.Conn, error) {
	var opts []netconn.Option
	if l.transport != "socket" {
		opts = append(opts, netconn.RequireSharedMemory())
	}
	conn, err := netconn.Dial(ctx, address, append(opts, netconn.WithParams(l.params()))...)
	if err != nil {
		return nil, err
	}
	if name, why := conn.(*netconn.Conn).Transport(); name != l.transport {
		return nil, errors.Join(fmt.Errorf("connected over %s, not %s", name, l.transport), why, conn.Close())
	}
	l.dials.Add(1)
	return conn, nil
}

// start runs the named server in another process, and returns once it listens.
// kill sends it SIGKILL and waits; the end of the test does so too.
func (l *link) start(name string) (kill func()) {
	t := l.t
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(l.ctx, self, l.socket)
	cmd.Env = append(os.Environ(), serverVariable+"="+name)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	_, err = cmd.StdinPipe() // open for as long as we live
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())

	kill = func() {
		if cmd.ProcessState != nil {
			return
		}
		_ = cmd.Process.Kill()
		assert.EqualError(t, cmd.Wait(), "signal: killed", "the server ended by itself:\n%s", &stderr)
		assert.NotContains(t, stderr.String(), "DATA RACE")
		assert.NotContains(t, stderr.String(), "panic")
	}
	t.Cleanup(kill)
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "ready\n", line)
	return kill
}

// noise returns bytes that depend on their number.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8), byte(size >> 16)}).Read(data)
	return data
}

// same compares without printing megabytes.
func same(t *testing.T, want, got []byte) bool {
	t.Helper()
	return assert.True(t, bytes.Equal(want, got), "sent %d bytes, and got %d that differ", len(want), len(got))
}
