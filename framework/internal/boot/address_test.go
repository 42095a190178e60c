package boot

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/handshake"
)

// reservePort returns an address on which nothing listens, or skips. Until the test ends a socket stays
// bound to it, so the kernel gives the port to nobody who does not ask for it by number. Linux lets a
// listener bind beside that socket, since both set SO_REUSEADDR. Other systems do not, so there it is closed.
func reservePort(t *testing.T, host string) string {
	ip := netip.MustParseAddr(host)
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: ip.As16()})
	if ip.Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Addr: ip.As4()}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM, 0)
	if err == nil {
		release := sync.OnceFunc(func() { assert.NoError(t, unix.Close(fd)) })
		t.Cleanup(release)
		if runtime.GOOS != "linux" {
			defer release()
		}
		err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(fd, address))
	}
	if err != nil && os.Getenv("CI_REQUIRE_ALL") == "" {
		t.Skipf("no loopback address %s: %v", host, err)
	}
	require.NoError(t, err)
	address, err = unix.Getsockname(fd)
	require.NoError(t, err)
	if ip.Is4() {
		return net.JoinHostPort(host, strconv.Itoa(address.(*unix.SockaddrInet4).Port))
	}
	return net.JoinHostPort(host, strconv.Itoa(address.(*unix.SockaddrInet6).Port))
}

func TestNetworkRendezvous(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "::1"} {
		t.Run(host, func(t *testing.T) {
			const size = 4
			address := reservePort(t, host)
			require.NoError(t, errors.Join(together(size, func(rank int) error {
				for range 3 {
					j, err := joinAt(t.Context(), address, rank, size, "secret=s", "host_id="+strconv.Itoa(rank/2))
					if err != nil {
						return err
					}
					assert.True(t, j.MultiHost)
					entries, err := j.Exchange(t.Context(), j.Secret)
					if err != nil {
						return err
					}
					assert.Equal(t, [][]byte{j.Secret, j.Secret, j.Secret, j.Secret}, entries)
				}
				return nil
			})...))
		})
	}
}

func TestNetworkStrangersDoNotDisturb(t *testing.T) {
	address := reservePort(t, "127.0.0.1")
	start := func(rank int, secret string) error {
		j, err := joinAt(t.Context(), address, rank, 2, "secret="+secret)
		if err == nil {
			_, err = j.Exchange(t.Context(), nil)
		}
		return err
	}
	first := make(chan error, 1)
	go func() { first <- start(0, "s") }()
	require.ErrorContains(t, start(1, "wrong"), "another secret")

	for i := range maxCallers + 2 {
		c, err := dial(t.Context(), address)
		require.NoError(t, err)
		t.Cleanup(func() { _ = c.Close() })
		if i == 0 {
			_, err = c.Write([]byte("GET / HTTP/1"))
			require.NoError(t, err)
			got, _ := io.ReadAll(c)
			require.Len(t, got, handshake.HeadSize+nonceSize)
		}
	}
	require.NoError(t, start(1, "s"))
	require.NoError(t, <-first)
}

func TestNetworkTimeoutNamesRank(t *testing.T) {
	address := reservePort(t, "127.0.0.1")
	for rank, want := range []string{"rank 1 did not arrive", "rank 0 did not arrive"} {
		_, err := joinAt(t.Context(), address, rank, 2, "secret=s", "init_timeout=50ms")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, want)
	}
}

func TestAddressForms(t *testing.T) {
	for _, bad := range []string{"h:0", "h:65536", "h:", ":7", "::1:7", "[::1]"} {
		assert.ErrorContains(t, (&settings{address: bad, secret: []byte("s")}).checkAddress(), "malformed", bad)
	}
	for _, path := range []string{"s", "./h:1", "job:a"} {
		assert.True(t, isPath(path), path)
	}
	for address, want := range map[string]string{"node1:7": ":7", "localhost:7": "localhost:7", "[fd00::1]:7": "[fd00::1]:7"} {
		assert.Equal(t, want, bindAddress(address))
	}
}
