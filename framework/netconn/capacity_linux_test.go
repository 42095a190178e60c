package netconn_test

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// socketCapacity returns how many bytes a Unix socket takes, in writes of one size, while nobody reads.
func socketCapacity(t *testing.T, size int) (total int) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer func() { require.NoError(t, errors.Join(unix.Close(fds[0]), unix.Close(fds[1]))) }()
	for {
		n, err := unix.Write(fds[0], noise[:size])
		if errors.Is(err, unix.EAGAIN) {
			return total
		}
		require.NoError(t, err)
		total += n
	}
}

// writeThenRead has both ends write as much as a socket takes before either reads.
func writeThenRead(t *testing.T, size int, ends ...net.Conn) {
	t.Helper()
	total := min(socketCapacity(t, size), len(noise))
	for _, c := range ends {
		require.NoError(t, c.SetWriteDeadline(time.Now().Add(patience/4)))
		for at := 0; at < total; at += size {
			_, err := c.Write(noise[at:min(at+size, total)])
			require.NoError(t, err, "after %d bytes in writes of %d, of which a socket takes %d", at, size, total)
		}
	}
	for _, c := range ends {
		require.NoError(t, receive(c, total))
	}
}

func TestAConnectionTakesAsMuchAsASocket(t *testing.T) {
	eachCarrier(t, func(t *testing.T, carrier string) {
		a, b := pair(t, carrier)
		for round := range 20 { // so that the writes begin at many places in the ring
			for _, size := range []int{1, 200, 1000, 4097, 16 << 10, 32 << 10, 32<<10 + 1, 100_000, overfull} {
				writeThenRead(t, size+round%2*min(round, overfull-size), a, b)
			}
		}
	})
}

// Nobody reads during the quiet, so nothing that the writer needs may depend on its peer.
func TestAQuietConnectionTakesAsMuchAsASocket(t *testing.T) {
	t.Parallel()
	var pairs [][]net.Conn
	sizes := []int{200, overfull}
	for _, carrier := range []string{"vader", "sm"} {
		for range sizes {
			a, b := pair(t, carrier)
			converse(t, a, b)
			pairs = append(pairs, []net.Conn{a, b})
		}
	}
	time.Sleep(2500 * time.Millisecond) // the quiet is the subject
	for i, ends := range pairs {
		writeThenRead(t, sizes[i%len(sizes)], ends...)
	}
}
