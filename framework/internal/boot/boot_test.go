package boot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/monitor"
	"github.com/gomca/gomca/params"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// join joins with the given "name=value" settings and no others.
func join(ctx context.Context, pairs ...string) (*Job, error) {
	opts := []params.Option{params.Isolated()}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		opts = append(opts, params.With(name, value))
	}
	set, err := params.Load(opts...)
	if err != nil {
		return nil, err
	}
	return joinIn(ctx, set, os.Getenv)
}

func joinIn(ctx context.Context, set *params.Set, env environment) (*Job, error) {
	s, err := readSettings(set, env)
	if err != nil {
		return nil, err
	}
	s.claim = "" // the ranks are goroutines
	return (&Place{settings: s}).Join(ctx)
}

func joinAt(ctx context.Context, address string, rank, size int, more ...string) (*Job, error) {
	return join(ctx, append(more, "rendezvous="+address, "rank="+strconv.Itoa(rank), "size="+strconv.Itoa(size))...)
}

func together(n int, f func(i int) error) []error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = f(i) })
	}
	wg.Wait()
	return errs
}

// socketPath returns a path whose folder must be empty when the test ends.
func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "boot")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.Remove(dir)) })
	return filepath.Join(dir, "s")
}

// await dials until something listens.
func await(t *testing.T, address string) net.Conn {
	for {
		c, err := unixsock.Dial(t.Context(), address)
		if err == nil {
			t.Cleanup(func() { _ = c.Close() })
			return c
		}
		require.True(t, isAbsence(err), err)
	}
}

func TestAlone(t *testing.T) {
	j, err := join(t.Context())
	require.NoError(t, err)
	require.Equal(t, []int{0, 1, 32}, []int{j.Rank, j.Size, len(j.Secret)})
	entries, err := j.Exchange(t.Context(), []byte("me"))
	require.NoError(t, err)
	require.Equal(t, [][]byte{[]byte("me")}, entries)
	_, err = j.Exchange(t.Context(), nil)
	require.ErrorContains(t, err, "once")
	require.NoError(t, j.Close())
}

func TestStartsAgainAndAgainOverStaleFiles(t *testing.T) {
	const size, starts = 8, 20
	address := socketPath(t)
	crashed, err := unixsock.Listen(address)
	require.NoError(t, err)
	require.NoError(t, crashed.UnixListener.Close())
	require.NoError(t, os.WriteFile(secretPath(address), []byte("old"), 0o644))

	entry := func(rank int) []byte { return bytes.Repeat([]byte{byte(rank)}, rank*MaxEntry/(size-1)) }
	var secrets [size][starts]string
	require.NoError(t, errors.Join(together(size, func(rank int) error {
		for start := range starts {
			j, err := joinAt(t.Context(), address, rank, size)
			if err != nil {
				return err
			}
			secrets[rank][start] = string(j.Secret)
			assert.False(t, j.MultiHost)
			entries, err := j.Exchange(t.Context(), entry(rank))
			if err != nil {
				return err
			}
			for peer := range size {
				assert.Equal(t, entry(peer), entries[peer])
			}
		}
		return nil
	})...))
	require.Equal(t, secrets[0], secrets[size-1])
	require.NotEqual(t, secrets[0][0], secrets[0][1])
}

func TestMoreRanksThanCallersOnSeveralHosts(t *testing.T) {
	const size = 2 * maxCallers
	address := socketPath(t)
	require.NoError(t, errors.Join(together(size, func(rank int) error {
		host := fmt.Sprint("h", rank%2)
		j, err := joinAt(t.Context(), address, rank, size, "secret=x", "host_id="+host)
		if err != nil {
			return err
		}
		assert.True(t, j.MultiHost)
		assert.Equal(t, host, j.Host)
		_, err = j.Exchange(t.Context(), nil)
		return err
	})...))
}

func TestBadSettings(t *testing.T) {
	for settings, want := range map[string]string{
		"rank=0":                         "lack GOMCA_SIZE and GOMCA_RENDEZVOUS",
		"size=2 rendezvous=s":            "lack GOMCA_RANK",
		"rank=2 size=2 rendezvous=s":     "rank 2 is out of range",
		"rank=0 size=4097 rendezvous=s":  "4096",
		"rank=0 size=2 rendezvous=@s":    "GOMCA_SECRET",
		"rank=0 size=2 rendezvous=h:1":   "network address",
		"rank=0 size=2 rendezvous=no/ne": "folder that exists",
	} {
		_, err := join(t.Context(), strings.Fields(settings)...)
		assert.ErrorContains(t, err, want, settings)
	}
}

func TestRanksThatDisagree(t *testing.T) {
	for want, members := range map[string][][2]int{
		"two processes claim to be rank 1":        {{0, 3}, {1, 3}, {1, 3}},
		"rank 1 has size 3 and rank 0 has size 2": {{0, 2}, {1, 3}},
	} {
		address := socketPath(t)
		for _, err := range together(len(members), func(i int) error {
			_, err := joinAt(t.Context(), address, members[i][0], members[i][1])
			return err
		}) {
			assert.ErrorContains(t, err, want)
		}
	}
}

// An entryWatcher is rank 0's connection to another rank. Rank 0 reads on only when it has collected
// that rank's entry, and then collected is called.
type entryWatcher struct {
	net.Conn
	unread    int
	collected func()
}

func (w *entryWatcher) Read(b []byte) (int, error) {
	if w.unread == 0 {
		w.collected()
	}
	n, err := w.Conn.Read(b)
	w.unread -= n
	return n, err
}

// Of three ranks two arrive. The time of one of them is up as soon as they have met.
func TestMissingRankIsNamed(t *testing.T) {
	for impatient := range 2 {
		address, ctx := socketPath(t), expiry{context.Background(), make(chan struct{})}
		watcher := &entryWatcher{
			unread:    len(protocol.Encode(kindEntry, new(place).encode())),
			collected: sync.OnceFunc(func() { close(ctx.done) }),
		}
		serve := func(ctx context.Context, s settings) (group, []byte, error) {
			g, secret, err := serveRendezvous(ctx, s)
			if err != nil {
				return nil, nil, err
			}
			a := <-g.(*server).listener.acceptor.Results()
			watcher.Conn, a.conn = a.conn, watcher
			return g, secret, g.(*server).admit(a)
		}
		for _, err := range together(2, func(rank int) error {
			own := t.Context()
			if rank == impatient {
				own = ctx
			}
			s := settings{rank: rank, size: 3, address: address, terms: monitor.TermsOf(own)}
			j := &Job{Rank: rank, Size: s.size, Timeout: time.Minute}
			defer j.Close()
			return j.join(own, s, []opener{serve, dialRendezvous}[rank])
		}) {
			assert.ErrorContains(t, err, "rank 2 did not arrive")
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}
	}
	_, err := joinAt(t.Context(), socketPath(t), 1, 2, "init_timeout=10ms")
	require.ErrorContains(t, err, "rank 0 did not arrive")
}

func TestRankThatLeavesIsNamed(t *testing.T) {
	for leaver := range 2 {
		address := socketPath(t)
		for rank, err := range together(3, func(rank int) error {
			j, err := joinAt(t.Context(), address, rank, 3)
			if err != nil {
				return err
			}
			entry := []byte("entry")
			if rank == leaver {
				entry = make([]byte, MaxEntry+1)
			}
			_, err = j.Exchange(t.Context(), entry)
			return err
		}) {
			if rank == leaver {
				require.ErrorContains(t, err, "limit is 4096")
				continue
			}
			var gone *GoneError
			require.ErrorAs(t, err, &gone)
			require.Equal(t, leaver, gone.Rank)
		}
	}
}

func TestStrangersDoNotDisturbTheJob(t *testing.T) {
	address := socketPath(t)
	start := func(rank int, more ...string) error {
		j, err := joinAt(t.Context(), address, rank, 2, more...)
		if err == nil {
			_, err = j.Exchange(t.Context(), nil)
		}
		return err
	}
	done := make(chan error, 1)
	go func() { done <- start(0, "secret=right") }()

	_, err := await(t, address).Write(bytes.Repeat([]byte{0xff}, 100))
	require.NoError(t, err)
	for range maxCallers + 10 {
		await(t, address)
	}
	require.ErrorContains(t, start(1, "secret=wrong"), "another secret")
	require.ErrorContains(t, start(1), "to every rank or to none")
	require.ErrorIs(t, start(0, "secret=right"), syscall.EADDRINUSE)
	require.NoError(t, start(1, "secret=right"))
	require.NoError(t, <-done)
}

func TestListenerMustProveTheSecret(t *testing.T) {
	address := socketPath(t)
	l, err := unixsock.Listen(address)
	require.NoError(t, err)
	defer l.Close()
	go func() {
		if c, err := l.Accept(); err == nil {
			_ = c.Close() // as a vanishing listener would
		}
		if c, err := l.Accept(); err == nil {
			defer c.Close()
			_ = protocol.Write(c, 1, make([]byte, nonceSize))
			if _, response, err := protocol.Read(c, 256); err == nil {
				_ = protocol.Write(c, 3, response[:32]) // the dialer's own proof
			}
		}
	}()
	_, err = joinAt(t.Context(), address, 1, 2, "secret=x")
	require.ErrorContains(t, err, "another secret")
}

func TestOpenSecretFileIsRefusedAndCancellingCleansUp(t *testing.T) {
	address := socketPath(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error, 1)
	go func() {
		_, err := joinAt(ctx, address, 0, 2)
		done <- err
	}()
	_, _, err := protocol.Read(await(t, address), 256)
	require.NoError(t, err)
	require.NoError(t, os.Chmod(secretPath(address), 0o644))
	_, err = joinAt(ctx, address, 1, 2)
	require.ErrorContains(t, err, "mode 0600")
	cancel()
	require.ErrorIs(t, <-done, context.Canceled)
}
