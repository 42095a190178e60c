package unixsock

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func crash(t *testing.T, address string) {
	t.Helper()
	l, err := Listen(address)
	require.NoError(t, err)
	require.NoError(t, l.UnixListener.Close())
}

func TestEveryKindOfAddress(t *testing.T) {
	deep := filepath.Join(t.TempDir(), strings.Repeat("d", 200))
	require.NoError(t, os.Mkdir(deep, 0o700))
	t.Chdir(deep)
	for name, address := range map[string]string{
		"abstract":    "@gomca-test-" + rand.Text(),
		"relative":    "s",
		"long folder": deep + "/s",
		"long name":   deep + "/" + strings.Repeat("s", 200),
	} {
		t.Run(name, func(t *testing.T) {
			crash(t, address)
			l, err := Listen(address)
			require.NoError(t, err)
			require.Equal(t, address, l.Addr().String())
			_, err = Listen(address)
			require.ErrorIs(t, err, unix.EADDRINUSE)

			c, err := Dial(t.Context(), address)
			require.NoError(t, err)
			cred, err := PeerCredentials(c)
			require.NoError(t, err)
			require.Equal(t, Credentials{PID: os.Getpid(), UID: os.Geteuid(), GID: os.Getegid()}, cred)
			require.NoError(t, c.Close())

			require.NoError(t, l.Close())
			left, err := os.ReadDir(deep)
			require.NoError(t, err)
			require.Empty(t, left)
			_, err = Dial(t.Context(), address)
			require.Error(t, err)
		})
	}
}

func TestBadAddresses(t *testing.T) {
	for _, address := range []string{"", "@", "a\x00b", "@" + strings.Repeat("x", 200)} {
		_, err := Listen(address)
		require.Error(t, err)
		_, err = Dial(t.Context(), address)
		require.Error(t, err)
	}
}

func TestOtherFilesAreNeverRemoved(t *testing.T) {
	path := t.TempDir() + "/s"
	l, err := Listen(path)
	require.NoError(t, err)
	require.NoError(t, os.Remove(path))
	require.NoError(t, os.WriteFile(path, []byte("data"), 0o600))
	require.NoError(t, l.Close())
	_, err = Listen(path)
	require.ErrorContains(t, err, "not a socket")
	require.FileExists(t, path)
}

func TestOneListenerWinsAStaleFile(t *testing.T) {
	path := t.TempDir() + "/s"
	crash(t, path)
	winners := make(chan *Listener, 8)
	var wg sync.WaitGroup
	for range cap(winners) {
		wg.Go(func() {
			if l, err := Listen(path); err == nil {
				winners <- l
			}
		})
	}
	wg.Wait()
	require.Len(t, winners, 1)
	require.NoError(t, (<-winners).Close())
}

func TestDialWaitsForTheBacklog(t *testing.T) {
	address := "@gomca-test-" + rand.Text()
	l, err := Listen(address)
	require.NoError(t, err)
	defer l.Close()
	raw, err := l.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { require.NoError(t, unix.Listen(int(fd), 0)) }))
	first, err := Dial(t.Context(), address)
	require.NoError(t, err)
	defer first.Close()

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err = Dial(ctx, address)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	go func() {
		if c, err := l.Accept(); err == nil {
			_ = c.Close()
		}
	}()
	second, err := Dial(t.Context(), address)
	require.NoError(t, err)
	require.NoError(t, second.Close())
}
