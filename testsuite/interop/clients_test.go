package interop

import (
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/netconn"
)

func needProgram(t *testing.T, name string) {
	if _, err := exec.LookPath(name); err != nil {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "%v", err)
		t.Skip(err)
	}
}

func TestCurlReachesANetconnServer(t *testing.T) {
	needProgram(t, "curl")
	eachTransport(t, func(t *testing.T, l *link) {
		l.start("http")
		out, err := exec.CommandContext(l.ctx, "curl", "-sS", "--noproxy", "*", "--unix-socket", l.socket, "-d", "hello", "http://localhost/echo").CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Equal(t, "hello", string(out))
	})
}

// startRedis returns the socket of a real server.
func (l *link) startRedis() string {
	path := l.socket + ".redis"
	server := exec.CommandContext(l.ctx, "redis-server", "--port", "0", "--unixsocket", path, "--save", "", "--dir", l.t.TempDir())
	require.NoError(l.t, server.Start())
	l.t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	require.Eventually(l.t, func() bool {
		conn, err := plainDial(l.ctx, path)
		return err == nil && conn.Close() == nil
	}, timeout, time.Millisecond)
	return path
}

// relay joins each client to the server at path, and reports each client that it has closed.
func relay(ctx context.Context, listener net.Listener, path string, closed chan<- struct{}) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			if server, err := plainDial(ctx, path); err == nil {
				go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
				_, _ = io.Copy(client, server)
			}
			_ = client.Close()
			closed <- struct{}{}
		}()
	}
}

func TestRedisPoolNoticesClosedConnections(t *testing.T) {
	const pooled = 20
	needProgram(t, "redis-server")
	eachTransport(t, func(t *testing.T, l *link) {
		path, closed := l.startRedis(), make(chan struct{}, 10*pooled)
		listener, err := netconn.Listen(l.socket, netconn.WithParams(l.params()))
		require.NoError(t, err)
		defer listener.Close()
		go relay(l.ctx, listener, path, closed)

		admin := redis.NewClient(&redis.Options{Dialer: func(ctx context.Context, _, _ string) (net.Conn, error) { return netconn.Dial(ctx, path) }})
		defer admin.Close()
		client := redis.NewClient(&redis.Options{
			PoolSize: pooled, MaxRetries: -1,
			Dialer: func(ctx context.Context, _, _ string) (net.Conn, error) { return l.dial(ctx, l.socket) },
		})
		defer client.Close()

		// Blocked commands fill the pool.
		var blocked sync.WaitGroup
		for range pooled {
			blocked.Go(func() { assert.NoError(t, client.BLPop(l.ctx, 0, "list").Err()) })
		}
		require.Eventually(t, func() bool { return l.dials.Load() == pooled }, timeout, time.Millisecond)
		for range pooled {
			require.NoError(t, admin.RPush(l.ctx, "list", 1).Err())
		}
		blocked.Wait()
		for range 100 {
			require.NoError(t, client.Ping(l.ctx).Err())
		}
		require.EqualValues(t, pooled, l.dials.Load(), "living connections are kept")

		require.NoError(t, admin.ClientKillByFilter(l.ctx, "TYPE", "normal").Err())
		for range pooled {
			<-closed
		}
		for i := range int64(10) {
			n, err := client.Incr(l.ctx, "count").Result()
			require.NoError(t, err)
			require.Equal(t, i+1, n)
		}
	})
}
