package netconn_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/netconn"
	"github.com/gomca/gomca/params"
)

// keepBusy repeats traffic until an upgrade has been tried on each connection.
func keepBusy(t *testing.T, traffic func(), conns ...*netconn.Conn) {
	t.Helper()
	for _, c := range conns {
		for strings.Contains(c.Stats().Fallback, "busy enough") {
			traffic()
		}
	}
}

func TestBytesKeepTheirOrderAcrossTheSwitch(t *testing.T) {
	t.Parallel()
	for round := range 24 {
		path := []string{newPath(t), "@netconn-" + rand.Text()}[round%2]
		l := listen(t, path)
		a, b := dial(t, path, "later"), accept(t, l)
		carriedBy(t, "socket", a, b)
		// Each writer ends soon after it may have switched, so that its end races with the switch.
		write := func(c *netconn.Conn, last func() error) (sent int, err error) {
			for left := round; left >= 0 && err == nil; sent = (sent + 500) % (overfull - 500) {
				_, err = c.Write(noise[sent : sent+500])
				if c.Stats().Fallback == "" {
					left--
				}
			}
			return sent, errors.Join(err, last())
		}
		oneWay := func(from, to *netconn.Conn, last func() error) <-chan error {
			return background(func() error {
				done := background(func() error { _, err := write(from, last); return err })
				got, at := make([]byte, 500), 0
				for ; ; at = (at + 500) % (overfull - 500) {
					if _, err := io.ReadFull(to, got); errors.Is(err, io.EOF) {
						break
					} else if err != nil || !bytes.Equal(got, noise[at:at+500]) {
						return errors.Join(errors.New("wrong bytes"), err)
					}
				}
				if err := <-done; err != nil || from.Stats().BytesWritten != to.Stats().BytesRead {
					return errors.Join(errors.New("bytes were lost"), err)
				}
				return nil
			})
		}
		switch round % 3 {
		case 0:
			require.NoError(t, <-oneWay(a, b, a.Close))
		case 1:
			require.NoError(t, <-oneWay(b, a, b.Close))
		default:
			there, back := oneWay(a, b, a.CloseWrite), oneWay(b, a, b.CloseWrite)
			require.NoError(t, errors.Join(<-there, <-back))
		}
	}
}

func TestDeadlinesSurviveTheSwitch(t *testing.T) {
	path := newPath(t)
	l := listen(t, path)
	a, b := dial(t, path, "later"), accept(t, l)
	require.NoError(t, a.SetReadDeadline(time.Unix(1, 0)))
	keepBusy(t, func() { require.NoError(t, errors.Join(send(a, 10), receive(b, 10))) }, a, b)
	require.NoError(t, send(b, 10))
	timedOut(t, readByte(a))
	require.NoError(t, errors.Join(a.SetReadDeadline(time.Time{}), receive(a, 10)))
}

func TestPastTheBudgetConnectionsUseTheirSockets(t *testing.T) {
	var logged bytes.Buffer
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)
	set, err := params.Load(params.Isolated(), params.With("netconn_memory_limit", "1500k"), params.With("verbose", "1"))
	require.NoError(t, err)
	path, client := newPath(t), startChild(t)
	l := listen(t, path, netconn.WithParams(set)).(*netconn.Listener)
	var conns []*netconn.Conn
	for range 4 {
		client.Do(order{Verb: "dial", Path: path, Transports: "later"})
		c := accept(t, l)
		keepBusy(t, func() { talk(t, c, client) }, c)
		talk(t, c, client)
		conns = append(conns, c)
	}
	carriedBy(t, "vader", conns[:2]...)
	require.Contains(t, conns[3].Stats().Fallback, "netconn_memory_limit")
	stats := l.Stats()
	require.Equal(t, []int{4, 4, 2, 2}, []int{int(stats.Accepted), stats.Open, stats.Shared, int(stats.Fallbacks)})
	require.LessOrEqual(t, stats.MappedBytes, int64(1500<<10))
	for _, c := range conns {
		require.NoError(t, c.Close())
	}
	require.NoError(t, l.Close())
	require.Equal(t, netconn.ListenerStats{Accepted: 4, Fallbacks: 2}, l.Stats())
	require.Contains(t, logged.String(), "stays on its socket")
}

func TestBadRequestsForAnUpgradeHarmNobody(t *testing.T) {
	path := newPath(t)
	l := listen(t, path).(*netconn.Listener)
	ask := func(says string) net.Conn {
		c, err := net.DialUnix("unix", &net.UnixAddr{Name: "@gomca-upgrade-" + rand.Text()}, &net.UnixAddr{Name: path})
		require.NoError(t, err)
		keep(t, c)
		_, err = io.WriteString(c, says)
		require.NoError(t, err)
		return c
	}
	for range 20 {
		ask("GM")
	}
	hungUp(t, ask(string(noise[:5000])))
	hungUp(t, ask(string(handshake.Protocol{Magic: "GMCN", Version: 4}.Encode(1, []byte("unknown vader")))))
	require.EqualValues(t, 2, l.Stats().FailedHandshakes)
	converse(t, dial(t, path, ""), accept(t, l))
}

func TestATypoSavedLaterBreaksNoRunningClient(t *testing.T) {
	file := filepath.Join(t.TempDir(), "gomca", "params.conf")
	t.Setenv("XDG_CONFIG_HOME", filepath.Dir(filepath.Dir(file)))
	path, client := newPath(t), startChild(t)
	listen(t, path)
	client.Do(order{Verb: "dial by default", Path: path})
	require.NoError(t, os.Mkdir(filepath.Dir(file), 0o700))
	require.NoError(t, os.WriteFile(file, []byte("transport = vadr\n"), 0o600))
	client.Do(order{Verb: "dial by default", Path: path})

	later := startChild(t)
	require.ErrorContains(t, later.Try(order{Verb: "dial by default", Path: path}), "vadr")
}

func TestATrickleKeepsLittleSharedMemory(t *testing.T) {
	t.Parallel()
	path, server := newPath(t), startChild(t)
	server.Do(order{Verb: "listen", Path: path})
	c := dial(t, path, "vader")
	server.Do(order{Verb: "accept"})
	for range 4 {
		talk(t, c, server)
	}
	for server.usage().Shared <= 256<<10 { // a pause has let the rings be trimmed already
		talk(t, c, server)
	}
	for small := 0; small < 25; time.Sleep(100 * time.Millisecond) { // the pace is the subject
		require.NoError(t, send(c, 2<<10))
		server.Do(order{Verb: "receive", N: 2 << 10})
		server.Do(order{Verb: "send", N: 2 << 10})
		require.NoError(t, receive(c, 2<<10))
		if shared := server.usage().Shared; small > 0 || shared < 64<<10 {
			small++
			require.Less(t, shared, 64<<10)
		}
	}
}
